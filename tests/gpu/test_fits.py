import collections

import numpy as np
import pytest
from kernels.cases import Job
from support import groups

import latentia as lt
from latentia.kernels.device_rows import DeviceRows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton", "error:the fused")
MODELS = [lt.KMeans(3), lt.GaussianMixture(3), lt.GaussianMixture(3, covariance_type="diag")]
NO_WORK = {
    "__get__",
    "__len__",
    "__getitem__",
    "__array__",
    "new_empty",
    "reshape",
    "unbind",
    "dim",
}
NO_WORK |= {"tensor", "cpu", "numpy", "detach", "is_floating_point", "element_size"}
X = groups([[0, 0, 0], [4, 0, 1], [0, 4, 2]], 100)[0] + 100


@pytest.fixture
def launches(put, monkeypatch):
    from latentia.kernels.gpu.passes import Passes

    def counted(self, kernel, *given, **options):
        seen.append(kernel)
        launch(self, kernel, *given, **options)

    seen, launch = [], Passes._launch
    monkeypatch.setattr(Passes, "_launch", counted)
    return seen


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_fit_is_the_hosts(put, launches, model):
    weights = 1 + np.arange(len(X)) % 3
    model.set_params(random_state=0, n_init=1)
    labels, score = model.fit(X, sample_weight=weights).predict(X), model.score(X)
    model.fit(put(X), sample_weight=put(weights))
    assert len(launches) > 2
    np.testing.assert_array_equal(model.predict(put(X)).cpu(), labels)
    assert model.score(put(X)) == pytest.approx(score, rel=1e-6)


@pytest.mark.parametrize("fault", ["disagrees", "does not run here"])
@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_a_faulty_kernel_gives_way_to_its_twin(put, monkeypatch, model, fault):
    from latentia.kernels.gpu.passes import Passes

    def faulty(self, kernel, grid, cells, *given, **options):
        if fault != "disagrees":
            raise RuntimeError("no assembler")
        launch(self, kernel, grid, cells * (1 + 1e-6), *given, **options)

    launch, score = Passes._launch, model.set_params(random_state=0, n_init=1).fit(X).score(X)
    monkeypatch.setattr(Passes, "_launch", faulty)
    with pytest.warns(UserWarning, match=f"pass {fault}") as caught:
        model.fit(put(X))
    assert sum("fused" in str(warning.message) for warning in caught) == 1
    assert model.score(X) == pytest.approx(score, rel=1e-6)


def test_what_the_kernels_do_not_cover_goes_to_the_twin(put, launches):
    holes, weights, (_, means, whiten), _ = Job(50, 3, 2).gaussians("f8", "full", 0.2)
    DeviceRows(put(holes)).mixture_pass(weights, means, whiten, np.zeros(2))
    DeviceRows(put(np.nan_to_num(holes))).mixture_pass(weights, means, 1e6 * whiten, np.zeros(2))
    assert not launches


@pytest.mark.parametrize(
    ("form", "d", "k", "kernels"),
    [
        ("full", 2, 8, 1),
        ("full", 12, 4, 3),
        ("diagonal", 40, 4, 3),
        (None, 2, 16, 1),
        (None, 20, 70, 3),
    ],
)
def test_a_pass_is_a_few_launches_and_one_copy_each_way(
    torch, put, monkeypatch, form, d, k, kernels
):
    from torch.overrides import TorchFunctionMode

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, given=(), options=None):
            calls[function.__name__] += 1
            return function(*given, **(options or {}))

    def one_pass(before):
        if form:
            return rows.mixture_pass(weights, means, whiten, np.zeros(k))
        return rows.lloyd_pass(weights, means, before, None)[2]

    cells, weights, (_, means, whiten), _ = Job(100, d, k).gaussians("f4", form)
    rows, calls = DeviceRows(put(cells)), collections.Counter()
    before = one_pass(None)
    launched = []
    monkeypatch.setattr(type(rows._fused), "_launch", lambda *given, **_: launched.append(given))
    with Counting(), np.errstate(all="ignore"):
        one_pass(before)
    assert len(launched) == kernels
    assert calls["tensor"] + calls["asarray"] == calls["cpu"] == 1
    assert not calls.keys() & {"item", "__bool__", "__float__", "__int__", "nonzero"}
    small = sum(count for name, count in calls.items() if name not in NO_WORK)
    assert small <= (6 if form or kernels == 1 else 30)


@pytest.mark.parametrize("model", [lt.KMeans(100), *MODELS[1:]], ids=repr)
def test_on_a_gpu_a_seed_repeats_and_is_the_hosts(gpu, model):
    many = (
        np.random.default_rng(0).normal(size=(300_000, 20)) + 3 * (np.arange(300_000) % 3)[:, None]
    )
    model.set_params(random_state=0, device=gpu)
    first, second = (model.fit(many).score(many) for _ in range(2))
    labels = model.predict(many)
    assert first == second
    np.testing.assert_array_equal(model.set_params(device=None).predict(many), labels)
    assert model.fit(many).score(many) == pytest.approx(first, rel=1e-3)


def test_cupy_arrays_take_the_fused_kernels(gpu, launches):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    labels = lt.KMeans(3, random_state=0).fit_predict(cupy.asarray(X))
    assert launches
    np.testing.assert_array_equal(labels.get(), lt.KMeans(3, random_state=0).fit_predict(X))
