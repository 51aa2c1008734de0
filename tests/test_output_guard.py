"""`check_output_path`: no command overwrites an input, a run or a read-only file."""

import pytest

from sst_jax.data.sources import list_source_files
from sst_jax.errors import UserError
from sst_jax.store.files import check_output_path


def test_an_input_is_refused_under_any_name(tmp_path):
    (source := tmp_path / "corpus.jsonl").write_text("{}")
    (tmp_path / "symlink").symlink_to(source)
    (tmp_path / "hardlink").hardlink_to(source)
    (tmp_path / "sub").mkdir()
    for name in "corpus.jsonl", "symlink", "hardlink", "sub/../corpus.jsonl":
        with pytest.raises(UserError, match="it is the input"):
            check_output_path(tmp_path / name, [tmp_path / "absent", source])


@pytest.mark.parametrize(
    "name", ["run.json", "config.toml", "metrics.jsonl", "stages/tokens/new.txt", "tensorboard"]
)
def test_a_runs_own_files_are_refused(tmp_path, name):
    (run := tmp_path / "run").mkdir()
    check_output_path(run / name)
    (run / "run.json").write_text("{}")
    (tmp_path / "link").symlink_to(run / name)
    for path in run / name, tmp_path / "link":
        with pytest.raises(UserError, match="belongs to the run"):
            check_output_path(path)
    check_output_path(run / "report.json")


def test_a_read_only_file_is_refused(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    check_output_path(path)
    path.chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        check_output_path(path)


def test_only_corpus_files_count_as_inputs_of_a_directory(tmp_path):
    for name in "formal.txt", "casual.dev", "reference0.casual", "report.json":
        (tmp_path / name).touch()
    names = [path.name for path in list_source_files(str(tmp_path))]
    assert names == ["casual.dev", "formal.txt", "reference0.casual"]
    assert list_source_files("synthetic") == list_source_files("tfds:li2018/yelp") == []
