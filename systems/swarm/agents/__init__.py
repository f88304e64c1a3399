"""Agents backed by a language model: created all or nothing, and run with streaming."""

from swarm.agents.client import ChatClient, ChatMessage, ChatRequest, Chunk, Usage
from swarm.agents.creation import create_agent, delete_agent
from swarm.agents.errors import (
    BrokenStream,
    CreationError,
    ExecutionCancelled,
    ExecutionError,
    InvalidAgent,
    ModelError,
    ModelTimeout,
    ModelUnavailable,
    Problem,
    PromptTooLong,
    RateLimited,
)
from swarm.agents.execution import execute_agent_chat, execute_agent_chat_sync
from swarm.agents.handlers import agent_handlers
from swarm.agents.history import (
    cancel_executions,
    get_conversation,
    get_episode,
    get_execution,
    list_episodes,
    prune_episodes,
    running_executions,
    search_episodes,
)
from swarm.agents.parts import AgentProfile, AgentRequest, Model, Personality, Role
from swarm.agents.profiles import Agent, get_agent, list_agents
from swarm.agents.records import Episode, Execution
from swarm.agents.services import ModelService, PersonalityService, RoleService
from swarm.agents.validation import Draft, ValidationService

__all__ = [
    "Agent",
    "AgentProfile",
    "AgentRequest",
    "BrokenStream",
    "ChatClient",
    "ChatMessage",
    "ChatRequest",
    "Chunk",
    "CreationError",
    "Draft",
    "Episode",
    "Execution",
    "ExecutionCancelled",
    "ExecutionError",
    "InvalidAgent",
    "Model",
    "ModelError",
    "ModelService",
    "ModelTimeout",
    "ModelUnavailable",
    "Personality",
    "PersonalityService",
    "Problem",
    "PromptTooLong",
    "RateLimited",
    "Role",
    "RoleService",
    "Usage",
    "ValidationService",
    "agent_handlers",
    "cancel_executions",
    "create_agent",
    "delete_agent",
    "execute_agent_chat",
    "execute_agent_chat_sync",
    "get_agent",
    "get_conversation",
    "get_episode",
    "get_execution",
    "list_agents",
    "list_episodes",
    "prune_episodes",
    "running_executions",
    "search_episodes",
]
