"""A TFDS builder for the Yelp, Amazon and captions corpora of Li et al. (2018)."""

import contextlib
import dataclasses
import hashlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sst_jax.data import download
from sst_jax.data.directory import read_directory
from sst_jax.data.errata import correct_errata
from sst_jax.data.styles import StyleText
from sst_jax.data.tfds_storage import get_storage_options, tfds
from sst_jax.errors import UserError

REPOSITORY = "lijuncen/Sentiment-and-Style-Transfer"
COMMIT = "14a48fa3f49a5d0020083830901037a4640deab4"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}/data"
BLOB_IDS = {
    "yelp": {
        "reference.0": "401cf00e34277ccc37f2449e23e60d346b46f6e1",
        "reference.1": "7969ad0b5fbc22b8609fc8e0dd4bebf70fcb8976",
        "sentiment.dev.0": "6a3b1edc58b7af4ccf8f1ebb524ae11c4d683ce5",
        "sentiment.dev.1": "42b3eb75504547c985b3dcfecace0729ab272ace",
        "sentiment.test.0": "2644815d5cff0683587f8890337761642ae8ca2b",
        "sentiment.test.1": "248f90c61f8c20cb680bc507f587ad75b479c590",
        "sentiment.train.0": "e99b47df0b0ff84de07ea931769a2b5bb3325ac1",
        "sentiment.train.1": "3e8e85b9d6b0b50f26541674d280fbd7c88ee2f8",
    },
    "amazon": {
        "reference.0": "d3639e5331a673f746a6ffe9f0deccc1e95cc6bd",
        "reference.1": "7e0f0ab8a3bfdd2079fd7c14929723ec2d2964c7",
        "sentiment.dev.0": "eee39d0f988caf3a0ef4379c2cbed3bb229f3fb1",
        "sentiment.dev.1": "b380e60b982716ef8cec8ab3e6e233583c9fe8af",
        "sentiment.test.0": "22d0e2f75fd8702ced7f9bc423f6de1bfcd25318",
        "sentiment.test.1": "8719c4ddad7e30caddc64b8242e53eadee07c41d",
        "sentiment.train.0": "fb85465678d4d1a9c02ec2107813c77bf290ffc9",
        "sentiment.train.1": "716a1737620c68250f19c31ae80195561c55a24f",
    },
    "imagecaption": {
        "reference.0": "6c4d93ec808854afbc57c75b33c111f6539395b6",
        "reference.1": "bf4e3720730bc22135da1b01d72f49bb32a45e99",
        "sentiment.dev.0": "01b932cb3f4d53b55b473eb1d5f04631b6420bab",
        "sentiment.dev.1": "bcdd35ce3521333be9229f2804b32aaff60d1054",
        "sentiment.test.0": "d46650a02a5e548a681d180a4e3c10a98c9232e0",
        "sentiment.test.1": "d46650a02a5e548a681d180a4e3c10a98c9232e0",
        "sentiment.train.0": "c0c378b07025a445310722c4a4939e1ee39d1ba0",
        "sentiment.train.1": "405ab395e5c44d4e650636a0aefecdaed0bd13ac",
    },
}
_FILE_STYLES = ("0", "1")

_Examples = Iterator[tuple[str, dict[str, Any]]]


@dataclasses.dataclass(eq=False, kw_only=True)
class Li2018Config(tfds.core.BuilderConfig):
    """One corpus: its upstream directory, and the style names of its `.0` and `.1` files."""

    upstream: str
    styles: tuple[str, str] = _FILE_STYLES


class Li2018(tfds.core.GeneratorBasedBuilder):
    """Builds a corpus from the pinned download or from the files in `directory`."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (
        Li2018Config(name="yelp", upstream="yelp"),
        Li2018Config(name="amazon", upstream="amazon"),
        Li2018Config(name="captions", upstream="imagecaption", styles=("humorous", "romantic")),
    )

    def __init__(
        self, *, config: str = "yelp", directory: Path | None = None, **kwargs: Any
    ) -> None:
        builder_config = self.builder_configs[config]
        self._local_styles = (
            None if directory is None else _read_local(directory, builder_config.upstream)
        )
        if self._local_styles is not None:
            # The content digest keeps it distinct from the download and from earlier builds.
            builder_config = dataclasses.replace(
                builder_config, name=f"{config}_local_{_compute_digest(self._local_styles)}"
            )
        # `tfds.data_source` requests ArrayRecord even where that library is not installed.
        if kwargs.get("file_format") in (None, tfds.core.FileFormat.ARRAY_RECORD):
            kwargs |= get_storage_options(kwargs.get("data_dir"))
        super().__init__(config=builder_config, **kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="Unpaired sentences in two styles, with human rewrites of the test split.",
            features=tfds.features.FeaturesDict(
                {
                    "text": tfds.features.Text(),
                    "style": tfds.features.ClassLabel(names=self.builder_config.styles),
                    "line": np.int64,  # within its style and split; TFDS shuffles the records
                    "references": tfds.features.Sequence(tfds.features.Text()),
                }
            ),
            supervised_keys=("text", "style"),
            homepage=f"https://github.com/{REPOSITORY}",
            license="CC BY-SA 4.0",
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, _Examples]:
        # Not dl_manager: it checks only SHA-256, and would cache a file that fails our check.
        styles_by_name = self._local_styles or _read_upstream(self.builder_config.upstream)
        styles = [styles_by_name[name] for name in _FILE_STYLES]
        return {
            split: self._generate_examples(styles, split)
            for split in ("train", "dev", "test")
            if any(getattr(style, split) for style in styles)
        }

    def _generate_examples(self, styles: list[StyleText], split: str) -> _Examples:
        for label, style in enumerate(styles):
            for line, text in enumerate(getattr(style, split)):
                references = style.references[line] if split == "test" else []
                example = {"text": text, "style": label, "line": line, "references": references}
                yield f"{label}/{line}", example


NAMES = tuple(f"li2018/{config.name}" for config in Li2018.BUILDER_CONFIGS)


def make_unknown_corpus_error(name: str) -> UserError:
    return UserError(
        f"unknown TFDS corpus {name!r}; give one of {', '.join(NAMES)}, "
        "or a name from the TFDS catalogue, such as yelp_polarity_reviews"
    )


def read_corpus(config: str, directory: Path | None = None) -> dict[str, StyleText]:
    """Build the corpus in the TFDS data directory if needed, and read it in file order."""
    # TFDS prints its progress to standard output, which is for results.
    with contextlib.redirect_stdout(sys.stderr):
        builder = Li2018(config=config, directory=directory)
        try:
            builder.download_and_prepare()
        except OSError as error:
            raise UserError(f"cannot build {builder.data_dir}: {error}") from error
        try:
            return _read_prepared(builder)
        except (RuntimeError, ValueError, OSError) as error:  # a missing or corrupt shard
            raise UserError(f"{builder.data_dir} is corrupt; delete it to rebuild it") from error


def _read_prepared(builder: Li2018) -> dict[str, StyleText]:
    styles = [StyleText(train=[]) for _ in _FILE_STYLES]
    for split, records in builder.as_data_source().items():
        rows = records.__getitems__(range(len(records)))  # one batched read
        for row in sorted(rows, key=lambda row: row["line"]):
            style = styles[row["style"]]
            getattr(style, split).append(row["text"].decode())
            if split == "test":
                style.references.append([rewrite.decode() for rewrite in row["references"]])
    return dict(zip(builder.builder_config.styles, styles, strict=True))


def _read_upstream(upstream: str) -> dict[str, StyleText]:
    with tempfile.TemporaryDirectory() as directory:
        for name, blob_id in BLOB_IDS[upstream].items():
            url = f"{BASE_URL}/{upstream}/{name}"
            print(f"Downloading {url}", file=sys.stderr)
            Path(directory, name).write_bytes(download.fetch_verified(url, blob_id))
        return _read_local(Path(directory), upstream)


def _read_local(directory: Path, upstream: str) -> dict[str, StyleText]:
    """Read `directory`, through a temporary copy if one of its pinned files has errata."""
    corrected_files = {}
    for name, blob_id in BLOB_IDS[upstream].items():
        if (directory / name).is_file():
            content = (directory / name).read_bytes()
            if (corrected := correct_errata(content, [blob_id])) != content:
                corrected_files[name] = corrected
    if corrected_files:
        with tempfile.TemporaryDirectory() as copy_directory:
            for path in filter(Path.is_file, directory.iterdir()):
                content = corrected_files.get(path.name) or path.read_bytes()
                Path(copy_directory, path.name).write_bytes(content)
            return _read_local(Path(copy_directory), upstream)
    styles = read_directory(directory)
    if set(styles) != set(_FILE_STYLES):
        raise UserError(f"{directory} has the styles {', '.join(styles)}; li2018 needs 0 and 1")
    return styles


def _compute_digest(styles_by_name: dict[str, StyleText]) -> str:
    content = json.dumps([vars(styles_by_name[name]) for name in _FILE_STYLES])
    return hashlib.sha256(content.encode()).hexdigest()[:16]
