"""Agents backed by a language model: created all or nothing, and held to schemas and budgets."""

from swarm.agents.budgets import get_spending, set_budget
from swarm.agents.client import Chunk, Usage
from swarm.agents.creation import create_agent, delete_agent
from swarm.agents.definitions import AgentRequest, Model, Personality, Role
from swarm.agents.errors import (
    AccessRefused,
    BrokenStream,
    BudgetExhausted,
    CreationError,
    EndpointDown,
    ExecutionCancelled,
    ExecutionError,
    IncompleteReply,
    InvalidAgent,
    InvalidReply,
    ModelError,
    ModelTimeout,
    ModelUnavailable,
    Problem,
    PromptTooLong,
    QuotaExhausted,
    RateLimited,
)
from swarm.agents.execution import execute_agent_chat, execute_agent_chat_sync
from swarm.agents.handlers import agent_handlers
from swarm.agents.profiles import Agent, get_agent, list_agents
from swarm.agents.records import (
    Execution,
    cancel_executions,
    get_conversation,
    get_execution,
    list_episodes,
    prune_episodes,
    running_executions,
    search_episodes,
)
from swarm.agents.schemas import typed_payload
from swarm.agents.services import (
    Draft,
    ModelService,
    PersonalityService,
    RoleService,
    ValidationService,
)

__all__ = [
    "AccessRefused",
    "Agent",
    "AgentRequest",
    "BrokenStream",
    "BudgetExhausted",
    "Chunk",
    "CreationError",
    "Draft",
    "EndpointDown",
    "Execution",
    "ExecutionCancelled",
    "ExecutionError",
    "IncompleteReply",
    "InvalidAgent",
    "InvalidReply",
    "Model",
    "ModelError",
    "ModelService",
    "ModelTimeout",
    "ModelUnavailable",
    "Personality",
    "PersonalityService",
    "Problem",
    "PromptTooLong",
    "QuotaExhausted",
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
    "get_execution",
    "get_spending",
    "list_agents",
    "list_episodes",
    "prune_episodes",
    "running_executions",
    "search_episodes",
    "set_budget",
    "typed_payload",
]
