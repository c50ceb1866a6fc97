"""`torch.compile` and `netkiln.build` give what eager PyTorch does."""

import netkiln
import pytest
import torch
import torchvision
from torch import nn


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)).eval()


def assert_alike(compiled, module, *inputs):
    with torch.no_grad():
        torch.testing.assert_close(compiled(*inputs), module(*inputs), atol=1e-4, rtol=1e-4)


def builds(cache):
    return len(list(cache.glob("*.so")))


def test_resnet(cache):
    module = torchvision.models.resnet18().eval()
    assert_alike(torch.compile(module, backend="netkiln", fullgraph=True), module, torch.randn(1, 3, 224, 224))
    assert builds(cache) == 1


class Encoder(nn.Module):
    """A BERT of one layer."""

    def __init__(self, width=64):
        super().__init__()
        self.words, self.places = nn.Embedding(1000, width), nn.Embedding(512, width)
        self.project, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(self, tokens):
        x = self.norms[0](self.words(tokens) + self.places(torch.arange(tokens.shape[1])))
        heads = self.project(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads.unbind(), (tokens != 0)[:, None, None])
        x = self.norms[1](x + self.join(attended.transpose(1, 2).flatten(2)))
        return self.norms[2](x + self.feed(x))


def test_one_build_of_an_encoder_serves_every_length(cache):
    module = Encoder().eval()
    compiled = torch.compile(module, backend="netkiln", dynamic=True, fullgraph=True)
    for shape in [(3, 9), (2, 40), (5, 17), (4, 4), (2, 130)]:
        tokens = torch.randint(1, 1000, shape)
        tokens[0, -2:] = 0
        assert_alike(compiled, module, tokens)
    assert builds(cache) == 1


def test_changed_weights_and_other_modules_are_followed():
    first, second, x = small(), small(), torch.randn(5, 4)
    compiled = torch.compile(first, backend="netkiln")
    assert_alike(compiled, first, x)
    assert_alike(torch.compile(second, backend="netkiln"), second, x)
    first[1].running_mean.add_(1)
    assert_alike(compiled, first, x)


def test_numbers_strides_and_breaks_in_the_graph():
    def function(x, count):
        y = x.t() * count
        return (y.sin() if y.sum() > 0 else y.cos()), x.shape[0] * 2

    compiled = torch.compile(function, backend="netkiln", dynamic=True)
    for rows, count in [(4, 2), (5, -6)]:
        assert_alike(compiled, function, torch.rand(3, rows).t(), count)


def test_training_is_refused():
    module, x = small(), torch.randn(5, 4)
    y = torch.compile(module, backend="netkiln")(x)
    torch.testing.assert_close(y, module(x))
    with pytest.raises(netkiln.Error, match="gradients"):
        y.sum().backward()
    with pytest.raises(netkiln.Error, match="in place"):
        torch.compile(module.train(), backend="netkiln")(x)
    with pytest.raises(netkiln.Error, match="in place"):
        torch.compile(lambda x: x.add_(1) * 2, backend="netkiln")(x)


def test_a_module_or_a_program_builds_to_a_library(tmp_path):
    module, x = small(), torch.randn(5, 4)
    program = torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim("batch", max=9)},))
    netkiln.build(module, tmp_path / "libfixed.so", example_inputs=(x,))
    netkiln.build(program, tmp_path / "libfree.so")

    def library(name):
        session = netkiln.load(tmp_path / f"lib{name}.so")
        return lambda x: torch.from_numpy(session.run(None, {"input": x})[0])

    assert_alike(library("fixed"), module, x)
    for rows in [1, 9]:
        assert_alike(library("free"), module, torch.randn(rows, 4))
    with pytest.raises(netkiln.Error, match="input"):
        library("free")(torch.randn(10, 4))
