"""Every method's steps, at tiny sizes, through the compilers of devices that CI lacks."""

import jax
import pytest
from fake_bart import write_bart
from fake_llama import write_llama

from sst_jax.backend import use_backend
from sst_jax.bench.cases import Case
from sst_jax.bench.inputs import BenchmarkInputs
from sst_jax.config import flatten
from sst_jax.configure import load_config, override
from sst_jax.methods import METHODS
from sst_jax.planning.gpus import GPUS
from sst_jax.planning.launches import count_launches
from sst_jax.planning.named_gpu import make_gpu_devices, make_largest_programs

pytestmark = pytest.mark.real

SIZES = {"width": 16, "heads": 2, "feed_forward": 16, "encoder_layers": 1, "decoder_layers": 1}
SIZES |= {"vocab_size": 300, "max_tokens": 8, "filters": 8, "windows": [2], "tags": 4, "size": 8}
SIZES |= {"batch_size": 4, "dropout": 0.0, "tuned_layers": 1}
# Another method's task, or one that has all of its code, stands for each of these.
COVERED = {"classifier": METHODS.keys() - {"sst"}, "reconstruction": {"sst"}, "supervised": {"llm"}}
COVERED |= {"autoencoder": {"emb2emb"}, "latent-classifier": {"emb2emb", "fgim-bart"}}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """Tiny models, by the setting that names one."""
    bart, llama = (write(tmp_path_factory.mktemp("model")) for write in (write_bart, write_llama))
    return {"bart": bart, "bart.name": bart, "pretrained": llama}


def make_tiny_tasks(method, pretrained):
    config = load_config(method)
    changes = {
        name: SIZES[key] for name in flatten(config) if (key := name.split(".")[-1]) in SIZES
    }
    changes |= {name: path for name, path in pretrained.items() if name == config.names_pretrained}
    tasks = BenchmarkInputs(override(config, changes), Case("", 4, 4, "auto", 1)).tasks
    return [task for name, task in tasks.items() if method not in COVERED.get(name, ())]


@pytest.mark.parametrize("method", METHODS)
def test_steps_compile_for_an_h100(method, pretrained):
    pytest.importorskip("jax_cuda13_plugin", reason="needs the extra `plan`")
    devices = make_gpu_devices(GPUS["h100"], 2)
    with use_backend("gpu"):
        for task in make_tiny_tasks(method, pretrained):
            training, *_ = (
                program.lower(*shapes).compile(options).as_text()
                for program, shapes, options in make_largest_programs(task, devices)
            )
            assert "bf16" in training and "all-reduce" in training and count_launches(training) > 10


@pytest.mark.parametrize("method", METHODS)
def test_steps_lower_for_a_tpu(method, pretrained):
    with use_backend("tpu"):
        for task in make_tiny_tasks(method, pretrained):
            for program, shapes, _ in make_largest_programs(task, None):
                traced = jax.jit(program.mapped).trace(*shapes)
                assert "bf16" in traced.lower(lowering_platforms=("tpu",)).as_text()
