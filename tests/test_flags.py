import io
import os
import signal
import sys

import pytest

from sst_jax import cli
from sst_jax.cli.flags import ConfigCommandParser


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train tiny --out x --style-names a b --reuse first second", "argument 'second'"),
        ("train tiny --table.styles a=1 b=5 --out my run", "argument 'run'"),
        ("train tiny --out x --classifier.windows 1 2 --distributed 4", "argument '4'"),
        ("train --out x --style-names a b tiny", "a preset"),
        ("train tiny --out x --classifier.windows 1 2 extra", "extra"),
        ("train tiny --out x --table.styles a=1 --table.styles b=5", "--table.styles is given 2"),
        ("sweep alpha-beta --style-names a b --list c", "argument 'c'"),
        ("sweep alpha-beta --list --style-names a --style_names=b", "--style-names is given 2"),
        ("bench --batch-sizes 8 --batch-sizes 16", "--batch-sizes is given 2"),
        ("bench --devices 1 --devices 2", "--devices is given 2"),
        ("bench --lengths 8 tiny", "tiny"),
        ("evaluate a --data x --table.styles a=1 --table.styles b=5", "--table.styles is given 2"),
        ("rate export a --data x --out y --style-names a --style-names b", "is given 2"),
    ],
)
def test_a_list_flag_never_drops_or_absorbs_an_argument(
    command, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = command(*arguments.split())
    assert status != 0 and not stdout and message in stderr
    assert not any(tmp_path.iterdir())


def test_the_config_file_and_options_are_separated_from_settings():
    arguments = ["--reuse=a", "tiny", "--style-names", "x", "y", "--reuse", "b", "--seed", "-1"]
    options, file, flags = ConfigCommandParser("train", "", "").split_arguments(arguments, "")
    assert (options.reuse, options.out, file) == (["a", "b"], None, "tiny")
    assert flags == ["--style-names", "x", "y", "--seed", "-1"]


def test_the_last_value_of_a_scalar_flag_is_used(command):
    flags = "--sweep.sentences", "0", "--sweep.sentences", "5"
    assert command("sweep", "alpha-beta", "--list", *flags)[0] == 0


def test_a_broken_pipe_exits_quietly_without_sigpipe(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    monkeypatch.setattr(cli, "_run_subcommand", lambda _: print("text", flush=True))
    with os.fdopen(write_descriptor, "w", encoding="utf-8") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with pytest.raises(SystemExit, match="141"):
            cli.main([])


def test_redirected_output_is_utf8_under_any_locale(monkeypatch):
    buffer = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "cp1252"))
    monkeypatch.setattr(cli, "_run_subcommand", lambda _: print("汤", end="", flush=True))
    cli.main([])
    assert buffer.getvalue().decode() == "汤"
