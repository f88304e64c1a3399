"""Agents talk through the board: events between programs, and posts between agents and people."""

from swarm.messaging.bus import BusRecord, EventBus, FellBehind, Page, Subscription
from swarm.messaging.social import Post, PostType, SocialLayer

__all__ = [
    "BusRecord",
    "EventBus",
    "FellBehind",
    "Page",
    "Post",
    "PostType",
    "SocialLayer",
    "Subscription",
]
