"""Agents talk through the board: events between programs, and posts between agents and people."""

from swarm.messaging.bus import EventBus
from swarm.messaging.posts import Post, PostType
from swarm.messaging.social import SocialLayer
from swarm.messaging.subscription import Subscription
from swarm.messaging.topics import BusRecord, FellBehind, Page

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
