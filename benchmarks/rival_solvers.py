"""OSQP's generated C and DAQP, on the quadratic programs that a constrained controller met in a run."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import daqp
import numpy as np
from scipy import sparse

from benchmarks.toolchains import call, linked_size_on_a_cortex_m4

NO_BOUND = 1e30
REPEATS = 3  # of a run; each step counts at its quickest

# Each harness runs all the steps, and writes the seconds that each took.
CLOCK = """
#include <time.h>
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + 1e-9 * t.tv_nsec; }
"""
OSQP_RUN = """
#include "osqp.h"
#include "workspace.h"
void run(int steps, int rows, int size, int most, int adapts, double rho,
    double *low, double *high, double *x, double *seconds)
{
    OSQPSettings *settings = solver.settings;
    settings->max_iter = most, settings->adaptive_rho = adapts, settings->adaptive_rho_interval = 25;
    osqp_update_rho(&solver, rho);
    osqp_cold_start(&solver);
    for (int k = 0; k < steps; k++) {
        const double start = now();
        osqp_update_data_vec(&solver, 0, low + k * rows, high + k * rows);
        osqp_solve(&solver);
        seconds[k] = now() - start;
        for (int j = 0; j < size; j++) x[k * size + j] = solver.solution->x[j];
    }
}
"""
OSQP_STEP = """
#include "osqp.h"
#include "workspace.h"
void step(float *low, float *high) { osqp_update_data_vec(&solver, 0, low, high); osqp_solve(&solver); }
"""


@dataclass
class Programs:
    """Minimise |x|² where low ≤ A x ≤ high, with a pair of bounds for each step. x ends with the outputs' excesses."""

    A: np.ndarray
    low: np.ndarray
    high: np.ndarray
    inputs: int  # the first rows are the next input
    to_inputs: np.ndarray  # from x to [the inputs at the knots; the excesses], in which A is sparse

    def first_inputs(self, x):
        m = self.inputs
        return np.clip(x @ self.A[:m].T, self.low[:, :m], self.high[:, :m])

    def by_daqp(self, warm):
        """The first inputs, and the seconds that DAQP's own clock gives each solution."""
        size, model = self.A.shape[1], daqp.Model()
        model.setup(np.eye(size), np.zeros(size), self.A, self.high[0], self.low[0])
        cold = None if warm else np.zeros(len(self.A), np.intc)
        x, seconds = np.zeros((len(self.low), size)), np.zeros((REPEATS, len(self.low)))
        for repeat, k in np.ndindex(seconds.shape):
            model.update(bupper=self.high[k], blower=self.low[k], sense=cold)
            x[k], _, _, info = model.solve()
            seconds[repeat, k] = info["solve_time"]
        return self.first_inputs(x), seconds.min(axis=0)


class GeneratedOSQP:
    """Warm-started, in either set of unknowns: those with a unit cost, or those with sparse rows."""

    def __init__(self, programs: Programs, folder: Path, in_inputs: bool):
        import osqp

        self.programs, self.folder = programs, folder
        self.to_x = np.linalg.inv(programs.to_inputs) if in_inputs else np.eye(programs.A.shape[1])
        P, A = (
            sparse.csc_matrix(each * (np.abs(each) > 1e-10))
            for each in (self.to_x.T @ self.to_x, programs.A @ self.to_x)
        )
        self.solver = osqp.OSQP()
        settings = {
            "eps_abs": 1e-5,
            "eps_rel": 1e-5,
            "eps_prim_inf": 1e-15,
            "eps_dual_inf": 1e-15,
            "verbose": False,
        }
        self.solver.setup(P, np.zeros(P.shape[0]), A, programs.low[0], programs.high[0], **settings)
        sources = self._generated("timed", CLOCK + OSQP_RUN, parameters="matrices")
        call("cc", "-O2", "-shared", "-fPIC", *sources, "-lm", "-o", folder / "osqp.so")
        self.library = ctypes.CDLL(folder / "osqp.so")

    def run(self, most_iterations, adapts, rho, repeats=1):
        low, high = self.programs.low, self.programs.high
        x, seconds = np.zeros((len(low), len(self.to_x))), np.zeros((repeats, len(low)))
        for each in seconds:
            arrays = (array.ctypes for array in (low, high, x, each))
            self.library.run(*low.shape, x.shape[1], most_iterations, adapts, ctypes.c_double(rho), *arrays)
        return self.programs.first_inputs(x @ self.to_x.T), seconds.min(axis=0)

    def memory(self):
        """The flash and static RAM of its smallest form, in `float` and with a fixed step."""
        return linked_size_on_a_cortex_m4(
            self.folder, "step", *self._generated("small", OSQP_STEP, use_float=True)
        )

    def _generated(self, name, harness, **options):
        code = Path(self.solver.codegen(self.folder / name, extension_name=None, **options))
        (code / "harness.c").write_text(harness)
        includes = [f"-I{code / part}" for part in ("", "inc/public", "inc/private")]
        return [*includes, code / "harness.c", code / "workspace.c", *sorted(code.glob("src/*.c"))]
