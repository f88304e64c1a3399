import os
import shlex
import subprocess

import pytest

from swarm import InvalidInput
from swarm._rules import commands, scripts


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("echo hi >> out.log", ">>"),
        ("make 2>errors", "2>"),
        ("sort < names", "<"),
        ("ls | wc", "|"),
        ("make && make install", "&&"),
        ("serve &", "&"),
        ("make; make install", ";"),
        ("make\nmake install", "\n"),
        ("echo $HOME", "$"),
        ('echo "in $HOME"', "$"),
        ('sh -c "echo 1" "$(date)"', "$"),
        ("""python -c "print('$HOME')" """, "$"),
        ('sed -i "s/NAME/$USER/" notes', "$"),
        ('ssh host "ls $PWD"', "$"),
        ("dd if=disk of=~/disk.img", "~"),
        ("echo `date`", "`"),
        ("~/backup --all", "~"),
        ("tar cf a.tar ~", "~"),
        ("rm *.tmp", "*"),
        ("rm 'old '?.tmp", "?"),
        ("rm log.[0-9]", "[0-9]"),
        ("cp a.{txt,bak}", "{txt,bak}"),
        ("backup # nightly", "#"),
        ("source ./venv/bin/activate", "source"),
        ("MODE=fast train", "MODE="),
    ],
)
def test_shell_syntax_is_refused_with_the_form_that_runs_it(line, named):
    with pytest.raises(InvalidInput) as refusal:
        commands.split(line, "--command")
    assert repr(named) in str(refusal.value)
    advised = str(refusal.value).partition("name the shell: ")[2]
    assert commands.split(advised, "--command")[1:] == ["-c", line]


@pytest.mark.parametrize(
    "line",
    [
        "echo '>' \"a | b\" \\* '$HOME' \"it's\" '~'",
        "git diff HEAD~1 issue#4 a=b 100% [ ] {} !\n",
        'grep "end$" notes',
        'sh -c "echo $HOME > home"',
        """post '{"a": 1, "b": [2]}' ''""",
    ],
)
def test_what_a_shell_would_leave_alone_is_only_split(line):
    assert commands.split(line, "--command") == shlex.split(line)


def test_backslashes_mean_what_they_mean_to_a_shell():
    line = r"""printf '[%s]' "\$5 \`a\` \\ \" \n" '\$' \$ a\ b """ + '\\\n "c\\\nd"'
    ours, theirs = commands.split(line, "--command"), ["sh", "-c", line]
    assert subprocess.check_output(ours) == subprocess.check_output(theirs)


@pytest.mark.parametrize(
    "line",
    [
        "sh -c CODE sh data",
        "zsh-5.9 -c CODE",
        "sudo -iu CODE CODE",
        "sudo --user ada -Hs CODE",
        "env --split CODE",
        "sg staff CODE",
        "script -q /dev/null -c CODE",
        "julia -p 4 -e CODE data",
        "node --stack-size 900 -e CODE data",
        "ruby -C folder -W0 -e CODE data",
        "gnuplot -p -e CODE data",
        "matlab -nodisplay -batch CODE",
        "vim -es -c CODE +CODE data",
        "gdb -batch -ex CODE data",
        "gawk -i inplace CODE data",
        "gawk -e CODE data",
        "busybox awk CODE data",
        "docker exec box sed -i CODE data",
        "sed -eCODE -i data",
        "sed -nf edits data",
        "duckdb -c CODE",
        "sqlite3 -cmd CODE data",
        "ssh -f data CODE",
        "ssh -o ProxyCommand=CODE data",
        "git -C data rebase --exec CODE data",
        "git log --diff-filter data",
        "tar -xf data --to-command CODE",
        "hyperfine CODE CODE",
        "nice /bin/bash -ec -x CODE",
        "bash -c -o pipefail CODE",
        "bash -ceo pipefail +x CODE",
        "bash --norc -O extglob -c -- CODE",
        "docker run --rm image zsh -lc CODE",
        "find . -exec sh -c CODE sh data ;",
        "env -S CODE",
        "env -i -SCODE",
        "env -u HOME --split-string=CODE CODE",
        "su -c CODE",
        "su - ada -c CODE",
        "su -s /bin/sh --command=CODE ada",
        "runuser -l ada -c CODE",
        "flock -w 5 lock -c CODE",
        "sudo -u ada -i CODE CODE",
        "python -c CODE data",
        "uv run python3.12 -u -W ignore -Ic CODE",
        "python -cCODE data",
        "perl -i.bak -MJSON -pe CODE -e CODE data",
        "ruby -r json -ne CODE data",
        "node --eval CODE",
        "php -r CODE",
        "Rscript -e CODE data",
        "sbatch --mem 4G -p short --wrap CODE",
        "awk -F , -v name=data CODE data",
        "sed -i.bak CODE data",
        "sed -n -e CODE -e CODE data",
        "sed --expression=CODE data",
        "psql -d data -tc CODE",
        "sqlite3 -csv data CODE",
        "timeout 5 ssh -p 22 data CODE CODE",
        "watch -n 1 CODE CODE",
        "python train.py -c data",
        "python -u -m train -c data",
        "bash run.sh -c data",
        "flock lock grep -c data",
        "env A=1 ls -S data",
        "sudo -u ada cp -s data",
        "perl tidy.pl -e data",
        "sed -f edits data",
        "awk -f sum.awk data",
        "grep -c ssh data data",
        "ssh data",
    ],
)
def test_the_words_that_are_code(line):
    words = line.split()
    code = scripts.positions(words)
    assert {at for at in code if words[at][0] != "-" or "CODE" in words[at]} == {
        at for at, word in enumerate(words) if "CODE" in word
    }


def test_any_bytes_are_stored_as_text_and_come_back():
    raw = bytes(range(1, 256)) + "é{%}".encode() + b"\xe9e9"
    stored = commands.to_stored(os.fsdecode(raw))
    assert stored.encode().decode() == stored
    assert list(map(os.fsencode, commands.from_stored([stored], 1))) == [raw]
    assert commands.readable(commands.to_stored("caf\udce9")) == "caf\\xe9"
