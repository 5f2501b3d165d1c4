"""What a long-lived process relies on: memory that stays flat, and workers that don't hang."""

import multiprocessing
import threading

import numpy as np
import pytest

import tenon
from capped import linux_only, output
from support import assert_close, normal, small_cnn

# After `warm` rounds the caches are full. What the heap holds is exact, where the resident size is not.
GROWTH = """
import ctypes

class Heap(ctypes.Structure):
    _fields_ = [(f"field{{at}}", ctypes.c_size_t) for at in range(10)]

def held():
    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = Heap
    return ask().field4 + ask().field7

model, rng = tenon.load({model}), np.random.default_rng(0)
{setup}
for round in range({warm} + {rounds}):
    if round == {warm}:
        before = held(), status("VmRSS")
    {each}
print(held() - before[0], status("VmRSS") - before[1])
"""


def growth(setup, each, warm, rounds):
    """By how many bytes the heap and the resident memory grow."""
    g = small_cnn(size="side")
    g.inputs[0].type.tensor_type.shape.dim[3].dim_param = "width"
    code = GROWTH.format(
        model=g.proto().SerializeToString(), setup=setup, each=each, warm=warm, rounds=rounds
    )
    return [int(number) for number in output(code).split()]


STEP = 'trainer.step(rng.random((2, 3, 4, 4), "f"), [0, 2])'
TRAINER = "trainer = tenon.Trainer(model, optimizer=tenon.optim.Adam(), threads=2)"


@linux_only
def test_memory_is_flat_over_ten_thousand_steps():
    heap, resident = growth(TRAINER, STEP, 100, 10_000)
    assert heap < 50_000 and resident < 2e6


@linux_only
@pytest.mark.parametrize(
    ("setup", "call"),
    [
        ("session = tenon.Session(model, threads=2)", "session.run(None, {})"),
        (TRAINER, "trainer.step({}, [0])"),
    ],
    ids=["session", "trainer"],
)
def test_memory_is_flat_over_a_thousand_shapes(setup, call):
    """The largest comes first, so that the arena has its final size."""
    each = call.format('np.ones((1, 3, 40 - round // 33, 40 - round % 33), "f")')
    heap, resident = growth(setup, each, 100, 1000)
    assert heap < 200_000 and resident < 4e6


@linux_only
def test_a_leak_would_be_seen():
    assert growth(f"{TRAINER}; kept = []", f"kept.append((bytes(600), {STEP}))", 10, 100)[0] > 50_000


# Large enough for the pool to share the work.
X, Y = normal(8, 3, 48, 48), np.arange(8) % 3
INHERITED = {}


def use(session, trainer):
    return session.run(None, X)[0], trainer.step(X, Y)


def start(source):
    model = tenon.load(source)
    return tenon.Session(model, threads=2), tenon.Trainer(model, threads=2)


def work(source):
    """With new objects, and with the parent's, whose threads a fork leaves behind."""
    return [use(*start(source)), *(use(*pair) for pair in INHERITED.values())]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", [name for name in multiprocessing.get_all_start_methods() if "server" not in name]
)
def test_workers_compute_what_their_parent_does(method, monkeypatch):
    source, stop = small_cnn(size=48).model().to_bytes(), threading.Event()
    used, twin, busy = start(source), start(source), start(source)
    first, _, second = use(*used), use(*twin), use(*twin)
    monkeypatch.setitem(INHERITED, "used", used)

    def keep_busy():
        while not stop.is_set():
            use(*busy)

    # The workers start while another thread is inside the library.
    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        with multiprocessing.get_context(method).Pool(2, maxtasksperchild=1) as pool:
            results = pool.map_async(work, [source] * 2, chunksize=1).get(timeout=120)
    finally:
        stop.set()
        thread.join()
    for result in results:
        for (y, loss), expected in zip(result, [first, second] if method == "fork" else [first], strict=True):
            assert_close(y, expected[0], share=0, least=0)
            assert loss == expected[1]
