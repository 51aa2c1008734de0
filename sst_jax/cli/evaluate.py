"""The `evaluate` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from sst_jax.cli.flags import parse
from sst_jax.cli.inputs import InputFlags, Inputs
from sst_jax.configure import override
from sst_jax.errors import UserError
from sst_jax.evaluation.config import PRETRAINED_METRICS, EvaluationConfig
from sst_jax.store.files import check_output_path, locate, write_atomically
from sst_jax.terminal import log_message, stdout

_DEFAULTS = EvaluationConfig()
File = Annotated[Path | None, tyro.conf.arg(metavar="FILE")]


def _check_output_flag(flag: str, path: Path | None, suffixes: Sequence[str]) -> None:
    if path and (path.suffix not in suffixes or not path.parent.is_dir() or path.is_dir()):
        raise UserError(f"{flag} takes a {' or '.join(suffixes)} file in a directory that exists")


def _list_model_files(config: EvaluationConfig) -> list[Path]:
    """Return the files of the pretrained models that `config` names by a local directory."""
    names = config.judge, config.general_judge, config.language_model, config.bertscore_model
    return [path for name in names for path in Path(name).expanduser().glob("*")]


def evaluate(
    inputs: InputFlags = Inputs(),  # noqa: B008
    model: Annotated[str | None, tyro.conf.arg(metavar="RUN")] = None,
    baseline: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    json: bool = False,
    report: File = None,
    by_sentence: File = None,
    scoring: Annotated[EvaluationConfig, tyro.conf.arg(name="")] = _DEFAULTS,
) -> None:
    """Score rewrites for style, content and fluency: a model's, or any other system's.

    A table of rewrites has the columns source, from, to, output and references.

    Args:
        model: A run directory, a built-in name or a hub name, to rewrite the test split with.
            --data defaults to the run's own.
        baseline: The system to test the others against; of two systems, the first by default.
        json: Print a JSON list, one object per system, instead of the table.
        report: Write a report too: .html, .md or .json.
        by_sentence: Write each rewrite with its scores, as .jsonl.
    """
    inputs.check()
    if not inputs.systems and model is None:
        raise UserError("nothing to score: give a PREFIX, a JSON Lines file or --model RUN")
    if not inputs.data and model is None:
        raise UserError("give the corpus with --data: the judge learns the styles from it")
    override(scoring, {}).check()
    _check_output_flag("--report", report, (".html", ".md", ".json"))
    _check_output_flag("--by-sentence", by_sentence, (".jsonl",))

    import sst_jax

    loaded_model = None if model is None else sst_jax.load(model)
    run_config = loaded_model.config if loaded_model else None
    if run_config and not (inputs.data or run_config.data):
        raise UserError(f"{model} does not say where its corpus is; give it with --data")
    for path in filter(None, (report, by_sentence)):
        check_output_path(path, inputs.list_files(run_config) + _list_model_files(scoring))
    run = loaded_model.directory if loaded_model else None
    corpus, systems = inputs.load(run_config, run)

    # These take seconds to import, which --help and errors in the input must not wait for.
    from sst_jax.evaluation import display, scores
    from sst_jax.evaluation.prefix_files import check_reference_pairing
    from sst_jax.evaluation.systems import get_run_label, run_model

    check_reference_pairing(corpus)
    if loaded_model and model is not None:
        split = "test split" if corpus.test else "dev split, since the corpus has no test split"
        log_message(f"Rewriting the {split}")
        # A snapshot's directory is named by its commit, so a hub model keeps the given name.
        label = get_run_label(run) if run and run == locate(model) else model
        name = str(run or locate(model)) if label in [system.name for system in systems] else label
        systems.append(run_model(name, loaded_model, corpus, run=run))

    evaluation = scores.evaluate(systems, corpus, scoring, baseline)
    if omitted := [name for name in PRETRAINED_METRICS if name not in scoring.pretrained_metrics]:
        log_message(f"Not asked for: {', '.join(omitted)}. --metrics all adds them.")
    if json:
        for name, reason in evaluation.missing.items():
            log_message(f"{name} is missing: {reason}")
        print(display.format_json(evaluation))
    else:
        if loaded_model:
            stdout.print(display.format_samples(systems[-1]))
        stdout.print(display.build_score_table(evaluation))
    if by_sentence:
        write_atomically(
            by_sentence.resolve(), display.format_sentence_json_lines(evaluation).encode()
        )
    if report:
        from sst_jax.evaluation.report import html, markdown

        render = {".html": html, ".md": markdown, ".json": display.format_json}[report.suffix]
        write_atomically(report.resolve(), render(evaluation).encode())


def main(arguments: Sequence[str]) -> None:
    parse(evaluate, "evaluate", arguments)
