"""Adding tasks, and changing those that wait."""

from typing import Any

import click

from swarm._frontend import landings, task_views
from swarm.cli import formatting, inputs
from swarm.cli.call import Call, command
from swarm.cli.inputs import File, Id, Revision, Text
from swarm.cli.task_options import fields_of, new_task_fields, task_options
from swarm.errors import InvalidInput
from swarm.task import AUTHOR_FIELDS, Task

_CLEARABLE = [name for name in AUTHOR_FIELDS if name not in ("task_id", "task_type")]


@command(
    'swarm add "Fix the parser" --type code',
    'swarm add "Release" --id release --depends-on fix-parser --priority 1',
    "swarm add --file brief.md --resource 'src/db/**' --max-retries 2",
    "swarm add --command './reindex.sh 42' --unique reindex:42",
)
@click.option("--id", "task_id", help="Default: short and random. With one, repeating is harmless.")
@task_options()
def add(call: Call, text: Text, file: File, **options: Any) -> None:
    """Add a task, and print its id. TEXT describes it; - is stdin."""
    if options["argv"] is None or text is not None or file is not None:
        options["description"] = inputs.required_text(text, file, "the description")
    fields = new_task_fields(options)
    defaults = landings.inherited(call.board, options["parent_id"])
    task_id, new = call.board.post_new(Task(**defaults | fields))
    if not (new or call.json) and options["unique"]:
        call.warn(f"nothing was added: {task_id!r} has that unique key")
    # A repeat gets the same reply as the first call, except with --unique.
    facts = {"new": new} if options["unique"] else {}
    _reply(call, task_views.require(call.board, task_id), task_id, **facts)


@command(
    "swarm edit ID --priority 1",
    "swarm edit ID --file brief.md --depends-on schema",
    "swarm edit ID --max-retries 3 --clear assignee",
)
@click.option("--description", metavar="TEXT", help="The new description; - is stdin.")
@task_options()
@click.option("--no-dependencies", is_flag=True, help="Wait for no task, and for no job.")
@click.option(
    "--clear",
    multiple=True,
    type=click.Choice(_CLEARABLE),
    metavar="FIELD",
    help="Reset a field, by its name in the task's file. Repeat for more.",
)
def edit(
    call: Call,
    task_id: Id,
    no_dependencies: bool,
    clear: tuple[str, ...],
    file: File,
    revision: Revision,
    **options: Any,
) -> None:
    """Change a task that is pending or held.

    The dependencies, labels, resources and variables given replace those that it had.
    """
    text = inputs.text_of(options["description"], file, "the description")
    changes = fields_of(options | {"description": text})
    for name in {*clear, *(("depends_on", "after_children_of") if no_dependencies else ())}:
        if name in changes:
            raise InvalidInput(f"{name} is both given and cleared; leave one of them out")
        changes[name] = Task.model_fields[name].get_default(call_default_factory=True)
    if not changes:
        raise InvalidInput("say what to change, such as --description, --priority or --depends-on")
    _reply(call, call.board.update(task_id, revision=revision, **changes), f"{task_id} was changed")


def _reply(call: Call, task: Task, text: str, **facts: Any) -> None:
    call.reply(formatting.with_hint_if_cut(task_views.brief(call.board, task, **facts)), text)
