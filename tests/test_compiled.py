import gc
import signal

import numpy as np
import pytest

from mlxgp_pymc.compiled import interruptible, jit


@jit()
def two_arrays(steps):
    total = 0.0
    for step in range(steps):
        total += np.sin(step)
    return np.full(1, total), np.zeros(1)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_signal_inside_a_compiled_loop_is_a_keyboard_interrupt():
    def interrupted():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        while True:
            two_arrays(1_000_000)

    two_arrays(1)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupted()
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert two_arrays(2)[0] == pytest.approx(np.sin(1))


def test_only_an_interrupt_is_unwrapped():
    with pytest.raises(KeyboardInterrupt), interruptible():
        raise SystemError from KeyboardInterrupt()
    with pytest.raises(SystemError), interruptible():
        raise SystemError from ValueError()


@jit(forceinline=True)
def doubled(value):
    return 2 * value


@jit()
def quadrupled(value):
    return doubled(doubled(value))


def test_an_inlined_function_can_still_be_called_from_python():
    assert quadrupled(1.5) == 6.0
    assert doubled(1.5) == 3.0


@pytest.mark.parametrize("is_collecting", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(is_collecting):
    gc.enable() if is_collecting else gc.disable()
    try:
        assert quadrupled(np.int8(1) if is_collecting else np.int16(1)) == 4
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
