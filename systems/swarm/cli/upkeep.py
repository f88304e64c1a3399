"""Looking after the board's files, and the mount that they are on."""

from dataclasses import asdict

import click

from swarm._frontend import location, task_views, truncation
from swarm._frontend.truncation import REPLY_BYTES, Data
from swarm.cli import formatting
from swarm.cli.call import Call, command, command_group, plural
from swarm.cli.inputs import All, time_option
from swarm.errors import InvalidInput

quarantine = command_group("quarantine", "List damaged files, and put mended ones back.")
_archive_option = click.option("--archive", is_flag=True, help="First save the tasks in archive/.")


@command("swarm check", "swarm check --repair")
@click.option("--repair", is_flag=True, help="Put right what can be. Nothing is deleted.")
def check(call: Call, repair: bool, everything: All) -> int:
    """Compare the journal, the index and every file.

    Exits with 1 if a problem remains.
    """
    report = call.board.check(repair)
    data: Data = {"ok": report.ok, "tasks": report.tasks, "quarantined": report.quarantined}
    lines = []
    for name, problems in (("repaired", report.repaired), ("problems", report.problems)):
        rows = [asdict(problem) for problem in problems]
        data[name] = rows if everything else truncation.first(rows, REPLY_BYTES // 2)
        for row in data[name]:
            outcome = "Repaired" if name == "repaired" else row["remedy"]
            lines.append(formatting.entry(row["path"], f"{row['description']}\n{outcome}"))
        if len(data[name]) < len(rows):
            data["more"] = "Not all are shown: add --all"
    lines += [data["more"]] if "more" in data else []
    lines.append(
        f"{plural(report.tasks, 'task')}, {plural(len(report.problems), 'problem')}, "
        f"{len(report.repaired):,} repaired, {report.quarantined:,} in quarantine"
    )
    call.reply(data, "\n".join(lines))
    return int(not report.ok)


@command("swarm prune --older-than 7d --archive")
@time_option("--older-than", required=True, help="Such as 12h or 7d.")
@_archive_option
def prune(call: Call, older_than: float, archive: bool) -> None:
    """Remove old finished tasks, messages and history."""
    pruned = call.board.prune(older_than, archive=archive)
    text = f"Removed {plural(pruned.tasks, 'task')} and {plural(pruned.messages, 'message')}"
    call.reply(
        asdict(pruned), f"{text}; the tasks are in {pruned.archive}" if pruned.archive else text
    )


@command("swarm retention --keep 30d --archive", "swarm retention", "swarm retention --off")
@time_option("--keep", help="How long a task stays after it has ended, such as 30d.")
@_archive_option
@click.option("--off", is_flag=True, help="Keep everything, as a new board does.")
def retention(call: Call, keep: float | None, archive: bool, off: bool) -> None:
    """Have workers prune old tasks, or show whether they do."""
    if (off and keep is not None) or (archive and keep is None):
        raise InvalidInput("give --keep, with or without --archive, or give --off")
    if off or keep is not None:
        call.board.set_retention(keep, archive=archive)
    policy = call.board.retention()
    data = policy.model_dump() if policy else None
    call.reply({"retention": data}, describe_retention(data))


def describe_retention(policy: Data | None) -> str:
    if policy is None:
        return "Finished tasks are kept until they are pruned by hand."
    fate = "archived" if policy["archive"] else "removed"
    return f"Finished tasks are {fate} after {formatting.duration(policy['keep'])}."


@command("swarm backup ~/backups/board-monday")
@click.argument("destination", type=click.Path(readable=False))
def backup(call: Call, destination: str) -> None:
    """Copy the board to a new folder, while workers go on."""
    path = call.board.backup(destination)
    call.reply({"path": str(path)}, f"Copied the board to {path}")


@command("swarm doctor", "swarm doctor /mnt/shared --pair    # on two hosts at once")
@click.argument("directory", required=False, type=click.Path(readable=False))
@click.option("--pair", is_flag=True, help="Test together with a second host that does the same.")
@time_option("--timeout", default=60, help="How long to wait for that host. Default: 1m.")
def doctor(call: Call, directory: str | None, pair: bool, timeout: float) -> int:
    """Report whether a directory, by default the board's, is fit for a board.

    From one host it reads the mount's options and tries a lock. With --pair, two hosts test that
    their locks exclude each other, that reads are fresh, and that their clocks agree. The exit
    code is 1 if anything fails.
    """
    from swarm.cluster.doctor import diagnose  # slow to load

    path = directory or call.board_option or location.find(None).path
    found = diagnose(path, pair=pair, timeout=timeout)
    kind = "shared between hosts" if found.shared else "local"
    lines = [f"{found.path} is on {found.mount_point} ({found.file_system}, {kind})"]
    lines += [f"{'ok' if f.ok else 'FAILED':6}  {f.name:9}  {f.detail}" for f in found.findings]
    if found.shared and found.ok and not pair:
        lines.append("Only two hosts can test sharing: run this with --pair on both at once.")
    call.reply(asdict(found) | {"ok": found.ok}, "\n".join(lines))
    return 0 if found.ok else 1


@command("swarm quarantine list", group=quarantine)
def list_(call: Call, everything: All) -> None:
    """List the files that were set aside, newest first, and why."""
    files = (
        asdict(file) | {"path": str(file.path), "reason": truncation.clip(file.reason, 1000)}
        for file in reversed(call.board.quarantined())
    )
    columns: formatting.Columns = {
        "NAME": "name",
        "WHEN": lambda row: formatting.moment(row["at"]),
        "WHY": lambda row: ("(dismissed) " if row["dismissed"] else "") + row["reason"],
    }
    formatting.reply_with_page(call, "files", files, columns, "Nothing is set aside.", everything)


@command(
    '$EDITOR "$(swarm where)/quarantine/ID.json" && swarm quarantine restore ID.json',
    group=quarantine,
)
@click.argument("name")
def restore(call: Call, name: str) -> None:
    """Put a file back on the board, once you have mended it."""
    task = call.board.restore(name)
    call.reply({"name": name} | (task_views.outcome(task) if task else {}), f"Restored {name}")
