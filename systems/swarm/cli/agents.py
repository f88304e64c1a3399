"""Agents: those backed by a model, and the standing of any agent with governance."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import click

from swarm import agents as service
from swarm._frontend import task_views, truncation
from swarm._frontend.status import pause_row
from swarm._frontend.truncation import PAGE, REPLY_BYTES, Data
from swarm.agents.budgets import list_spending
from swarm.cli import controls, formatting, inputs
from swarm.cli.call import Call, command, command_group, plural
from swarm.errors import InvalidInput, InvalidState, NotFound
from swarm.governance import Governance, Maturity, Standing

agents = command_group("agents", "Create model-backed agents, and set what any agent may do.")
Name = Annotated[str, click.argument("name")]
OptionalName = Annotated[str | None, click.argument("name", required=False)]
_LEVELS = [level.value for level in Maturity]


@command("swarm agents create reviewer.toml", group=agents)
@click.argument("file", type=click.Path(readable=False))
@click.option("--replace", is_flag=True, help="Redefine it. Its standing and budget stay.")
def create(call: Call, file: str, replace: bool) -> None:
    """Create a model-backed agent from a TOML or JSON file, all or nothing."""
    agent = service.create_agent(call.board, file, exist_ok=True, replace=replace)
    call.reply(truncation.fields(agent.to_dict(), REPLY_BYTES), agent.name)


@command("swarm agents list", group=agents)
def list_(call: Call, everything: inputs.All) -> None:
    """List the agents that were created or registered."""
    profiles = {profile.name: profile for profile in service.list_agents(call.board)}
    standings = {each.agent_id: each for each in Governance(call.board).agents()}

    def row(name: str) -> Data:
        profile, standing = profiles.get(name), standings.get(name)
        return {
            "name": name,
            "maturity": standing and standing.maturity,
            "paused": bool(standing and standing.paused),
            "role": profile and profile.role,
            "model": profile and profile.model,
        }

    columns: formatting.Columns = {
        "NAME": "name",
        "LEVEL": lambda each: "paused" if each["paused"] else each["maturity"],
        "ROLE": "role",
        "MODEL": "model",
    }
    rows = map(row, sorted(profiles | standings))
    formatting.reply_with_page(call, "agents", rows, columns, "No agents.", everything)


@command("swarm agents show reviewer", group=agents)
def show(call: Call, name: Name, full: inputs.Full) -> None:
    """Show an agent's definition, its standing, and what it has spent."""
    standing = Governance(call.board).get(name)
    whole: Data = {"name": name, "standing": standing and standing.model_dump(mode="json")}
    try:
        whole["spending"] = service.get_spending(call.board, name).to_dict()
        whole |= service.get_agent(call.board, name).to_dict()
    except NotFound:
        if standing is None:
            raise
    data = whole if full else truncation.fields(whole, REPLY_BYTES)
    if data is not whole:
        data["more"] = "add --full for all of it"
    call.reply(data, "\n".join(formatting.entry(*pair) for pair in data.items()))


@command(
    'swarm agents chat reviewer "Is this lock safe?"',
    "git diff | swarm agents chat reviewer - --conversation login",
    group=agents,
)
@click.option("--conversation", metavar="ID", help="Go on with this one, or begin it.")
def chat(
    call: Call, name: Name, text: inputs.Text, file: inputs.File, conversation: str | None
) -> None:
    """Send an agent a message, and print the reply as it comes."""
    printed = False

    def stream(piece: str) -> None:
        nonlocal printed
        printed = True
        print(truncation.visible(piece), end="", flush=True)

    message = inputs.required_text(text, file, "the message")
    try:
        execution = service.execute_agent_chat_sync(
            call.board,
            name,
            message,
            conversation_id=conversation,
            on_text=None if call.json else stream,
        )
    finally:
        if printed:
            print()
    call.reply(execution.model_dump(mode="json", exclude={"message"}), "")
    if execution.is_cut:
        call.warn("the reply was cut short; raise the agent's max_tokens")
    if not call.json and conversation is None:
        call.warn(f"to go on, add --conversation {execution.conversation_id}")


@command("swarm agents cancel reviewer", group=agents)
@click.option("--execution", metavar="ID", help="Only this one.")
def cancel(call: Call, name: Name, execution: str | None) -> None:
    """Stop the replies that an agent is writing, in any process."""
    service.get_agent(call.board, name)
    ids = service.cancel_executions(call.board, agent_id=name, execution_id=execution)
    call.reply({"execution_ids": ids}, f"Asked {plural(len(ids), 'execution')} to stop")


@command(
    "swarm agents budget --cost 20",
    "swarm agents budget reviewer --tokens 500000",
    "swarm agents budget reviewer --remove",
    "swarm agents budget",
    group=agents,
)
@click.option("--cost", type=float, metavar="AMOUNT", help="In the currency of the models' prices.")
@click.option("--tokens", type=int, metavar="N", help="Of prompts and replies together.")
@click.option("--remove", is_flag=True, help="Remove the budget. The totals stay.")
def budget(
    call: Call,
    name: OptionalName,
    cost: float | None,
    tokens: int | None,
    remove: bool,
    everything: inputs.All,
) -> None:
    """Cap what an agent or the whole board may spend, or show what is spent.

    What is spent already counts. A cap that is not given stays as it was.
    """
    has_cap = cost is not None or tokens is not None
    if has_cap and remove:
        raise InvalidInput("give --remove alone, or the caps that the budget is to have")
    if has_cap or remove:
        found = [service.set_budget(call.board, name, cost=cost, tokens=tokens)]
    elif name is None:
        found = list_spending(call.board)
    else:
        found = [service.get_spending(call.board, name)]
    if cost is not None:
        capped = {a.model for a in service.list_agents(call.board) if name in (None, a.name)}
        for model in service.ModelService(call.board).list_all():
            if model.name in capped and (reason := model.why_unpriced()):
                call.warn(reason)
    used = {each.agent_id: f"{each}{' (spent)' if each.exhausted else ''}" for each in found}
    columns: formatting.Columns = {
        "AGENT": lambda row: row["agent_id"] or "(board)",
        "CALLS": "calls",
        "USED": lambda row: used[row["agent_id"]],
    }
    rows = (each.to_dict() for each in found)
    formatting.reply_with_page(call, "spending", rows, columns, "Nothing is spent.", everything)


@command("swarm agents delete reviewer", group=agents)
def delete(call: Call, name: Name) -> None:
    """Remove an agent, its standing and its budget. Its conversations and audit log stay."""
    caps = {}
    with suppress(NotFound, InvalidState):  # A damaged agent can be deleted too.
        spending = service.get_spending(call.board, name)
        caps = {"--cost": spending.max_cost, "--tokens": spending.max_tokens}
    if not (service.delete_agent(call.board, name) or Governance(call.board).unregister(name)):
        raise NotFound(f"there is no agent {name!r}; `swarm agents list` has the names")
    if lost := [f"{option} {cap}" for option, cap in caps.items() if cap is not None]:
        call.warn(f"its budget ({' '.join(lost)}) is gone too; a new {name!r} starts without one")
    call.reply({"name": name}, f"Deleted {name}")


@command("swarm agents register ada --maturity supervised", group=agents)
@click.option(
    "--maturity", type=click.Choice(_LEVELS, False), help="By default student, or the level it has."
)
def register(call: Call, name: Name, maturity: str | None) -> None:
    """Put any agent under governance, at a level that its outcomes then move."""
    _reply(call, Governance(call.board).register(name, maturity))


@command("swarm agents level ada autonomous", group=agents)
@click.argument("name")
@click.argument("maturity", type=click.Choice([*_LEVELS, "earned"], False))
def level(call: Call, name: str, maturity: str) -> None:
    """Fix an agent's level. With "earned", its outcomes decide again."""
    fixed = None if maturity == "earned" else maturity
    _reply(call, Governance(call.board).set_maturity(name, fixed))


@command('swarm agents pause ada --reason "Deleted the wrong branch"', group=agents)
@click.option("--reason", metavar="TEXT", help="For the agent and the audit log.")
def pause(call: Call, name: Name, reason: str | None) -> None:
    """Keep an agent from claiming, and from every governed action."""
    _reply(call, Governance(call.board).pause(name, reason))


@command("swarm agents resume ada", group=agents)
def resume(call: Call, name: Name) -> None:
    """End an agent's pause."""
    _reply(call, Governance(call.board).resume(name))
    remaining = [each for each in call.board.pauses() if each.agent_id == name]
    # A budget pauses each of the agent's types, for one reason.
    for pause in {each.owner: each for each in remaining}.values():
        if pause.owner:
            call.warn(f"{name} is still held back: {pause.reason}")
        else:
            call.warn(controls.pause_line(pause_row(pause)))


@command("swarm agents action merge supervised", group=agents)
@click.argument("name")
@click.argument("maturity", type=click.Choice(_LEVELS, False))
def action(call: Call, name: str, maturity: str) -> None:
    """Define an action, or move one, with the least level that may take it."""
    Governance(call.board).define_action(name, maturity)
    call.reply({"action": name, "maturity": maturity}, f"{name} needs the level {maturity}")


@command("swarm agents actions", group=agents)
def actions(call: Call, everything: inputs.All) -> None:
    """List the actions, each with the least level that may take it."""
    table = Governance(call.board).actions()
    found = ({"action": name, "maturity": level.value} for name, level in table.items())
    columns: formatting.Columns = {"ACTION": "action", "LEVEL": "maturity"}
    formatting.reply_with_page(call, "actions", found, columns, "No actions.", everything)


@command("swarm agents audit", "swarm agents audit ada --limit 500", group=agents)
def audit(call: Call, name: OptionalName, limit: inputs.Limit) -> None:
    """Show the latest refusals, approvals and changes of level."""
    entries = Governance(call.board).audit_log(name, limit=(limit or PAGE) + 1)
    found = (truncation.fields(asdict(entry), 1000) for entry in reversed(entries))
    rows, more = task_views.page(found, limit)
    data: Data = {"entries": rows[::-1]}
    if more:
        data["more"] = "there are earlier entries: add --limit N"
    columns: formatting.Columns = {
        "WHEN": lambda row: formatting.moment(row["at"]),
        "EVENT": "event",
        "AGENT": "agent_id",
        "DETAILS": lambda row: truncation.encode(row["details"]),
    }
    cells = formatting.cells(columns, data["entries"])
    formatting.reply_with_table(call, data, list(columns), cells, "Nothing.")


def _reply(call: Call, standing: Standing) -> None:
    text = f"{standing.agent_id} is {standing.maturity}"
    if standing.paused:
        text += ", and paused"
    call.reply(standing.model_dump(mode="json"), text)
