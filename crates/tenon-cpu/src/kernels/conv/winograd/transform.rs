//! The transforms of Winograd's F(2, 3) and F(4, 3), on patches of `N = 4` and `N = 6`.
//!
//! With `y = Aᵀ[(G g) ⊙ (Bᵀ d)]` along each axis, the weights' gradient is `Gᵀ[(A dy) ⊙ (Bᵀ d)]`.

use crate::simd::Vector;

/// F(4, 3) interpolates at 0, ±P, ±Q and infinity. These lose a few bits less than the textbook's 1 and 2.
const P: f32 = 0.625;
const Q: f32 = 1.5;

/// What the rows of `G` are divided by, at 0, at ±P and at ±Q.
const NORMS: [f32; 3] = [P * P * Q * Q, 2.0 * P * P * (P * P - Q * Q), 2.0 * Q * Q * (Q * Q - P * P)];

/// A linear map along one axis. What it doesn't read is ignored, and what it doesn't write is zero.
pub(super) trait Transform {
    /// How many values it reads and writes, for a patch of `n`.
    fn sizes(n: usize) -> (usize, usize);
    fn small<V: Vector>(values: [V; 6]) -> [V; 6];
    fn large<V: Vector>(values: [V; 6]) -> [V; 6];
}

/// Applies a transform along both axes of a square.
#[inline(always)]
pub(super) fn both_axes<V: Vector, T: Transform, const N: usize>(square: &[[V; 6]; 6]) -> [[V; 6]; 6] {
    let (read, written) = T::sizes(N);
    let (mut across, mut result) = ([[V::zero(); 6]; 6], [[V::zero(); 6]; 6]);
    for row in 0..read {
        let line = if N == 4 { T::small(square[row]) } else { T::large(square[row]) };
        for column in 0..written {
            across[column][row] = line[column];
        }
    }
    for column in 0..written {
        let line = if N == 4 { T::small(across[column]) } else { T::large(across[column]) };
        for row in 0..written {
            result[row][column] = line[row];
        }
    }
    result
}

/// `value * factor + addend`
#[inline(always)]
fn scaled<V: Vector>(value: V, factor: f32, addend: V) -> V {
    value.mul_add(V::splat(factor), addend)
}

/// `Bᵀ`
pub(super) struct Input;

impl Transform for Input {
    #[inline(always)]
    fn sizes(n: usize) -> (usize, usize) {
        (n, n)
    }

    #[inline(always)]
    fn small<V: Vector>(d: [V; 6]) -> [V; 6] {
        [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1], V::zero(), V::zero()]
    }

    #[inline(always)]
    fn large<V: Vector>(d: [V; 6]) -> [V; 6] {
        let (even_p, odd_p) = (scaled(d[2], -Q * Q, d[4]), scaled(d[1], -Q * Q, d[3]));
        let (even_q, odd_q) = (scaled(d[2], -P * P, d[4]), scaled(d[1], -P * P, d[3]));
        [
            scaled(d[0], NORMS[0], scaled(d[2], -P * P, even_p)),
            scaled(odd_p, P, even_p),
            scaled(odd_p, -P, even_p),
            scaled(odd_q, Q, even_q),
            scaled(odd_q, -Q, even_q),
            scaled(odd_p, -P * P, scaled(d[3], -Q * Q, d[5])),
        ]
    }
}

/// `G`
pub(super) struct Weight;

impl Transform for Weight {
    #[inline(always)]
    fn sizes(n: usize) -> (usize, usize) {
        (3, n)
    }

    #[inline(always)]
    fn small<V: Vector>(g: [V; 6]) -> [V; 6] {
        let even = (g[0] + g[2]) * V::splat(0.5);
        [g[0], scaled(g[1], 0.5, even), scaled(g[1], -0.5, even), g[2], V::zero(), V::zero()]
    }

    #[inline(always)]
    fn large<V: Vector>(g: [V; 6]) -> [V; 6] {
        let even_p = scaled(g[2], P * P, g[0]) * V::splat(1.0 / NORMS[1]);
        let even_q = scaled(g[2], Q * Q, g[0]) * V::splat(1.0 / NORMS[2]);
        [
            g[0] * V::splat(1.0 / NORMS[0]),
            scaled(g[1], P / NORMS[1], even_p),
            scaled(g[1], -P / NORMS[1], even_p),
            scaled(g[1], Q / NORMS[2], even_q),
            scaled(g[1], -Q / NORMS[2], even_q),
            g[2],
        ]
    }
}

/// `Aᵀ`
pub(super) struct Output;

impl Transform for Output {
    #[inline(always)]
    fn sizes(n: usize) -> (usize, usize) {
        (n, n - 2)
    }

    #[inline(always)]
    fn small<V: Vector>(m: [V; 6]) -> [V; 6] {
        [m[0] + m[1] + m[2], m[1] - m[2] + m[3], V::zero(), V::zero(), V::zero(), V::zero()]
    }

    #[inline(always)]
    fn large<V: Vector>(m: [V; 6]) -> [V; 6] {
        let (sum_p, difference_p, sum_q, difference_q) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
        [
            m[0] + sum_p + sum_q,
            scaled(difference_p, P, difference_q * V::splat(Q)),
            scaled(sum_p, P * P, sum_q * V::splat(Q * Q)),
            scaled(difference_p, P * P * P, scaled(difference_q, Q * Q * Q, m[5])),
            V::zero(),
            V::zero(),
        ]
    }
}

/// `A`
pub(super) struct OutputGradient;

impl Transform for OutputGradient {
    #[inline(always)]
    fn sizes(n: usize) -> (usize, usize) {
        (n - 2, n)
    }

    #[inline(always)]
    fn small<V: Vector>(y: [V; 6]) -> [V; 6] {
        [y[0], y[0] + y[1], y[0] - y[1], y[1], V::zero(), V::zero()]
    }

    #[inline(always)]
    fn large<V: Vector>(y: [V; 6]) -> [V; 6] {
        let (even_p, odd_p) = (scaled(y[2], P * P, y[0]), scaled(y[3], P * P, y[1]));
        let (even_q, odd_q) = (scaled(y[2], Q * Q, y[0]), scaled(y[3], Q * Q, y[1]));
        [
            y[0],
            scaled(odd_p, P, even_p),
            scaled(odd_p, -P, even_p),
            scaled(odd_q, Q, even_q),
            scaled(odd_q, -Q, even_q),
            y[3],
        ]
    }
}

/// `Gᵀ`
pub(super) struct WeightGradient;

impl Transform for WeightGradient {
    #[inline(always)]
    fn sizes(n: usize) -> (usize, usize) {
        (n, 3)
    }

    #[inline(always)]
    fn small<V: Vector>(u: [V; 6]) -> [V; 6] {
        let half = V::splat(0.5);
        let even = (u[1] + u[2]) * half;
        [u[0] + even, (u[1] - u[2]) * half, even + u[3], V::zero(), V::zero(), V::zero()]
    }

    #[inline(always)]
    fn large<V: Vector>(u: [V; 6]) -> [V; 6] {
        let (sum_p, sum_q) =
            ((u[1] + u[2]) * V::splat(1.0 / NORMS[1]), (u[3] + u[4]) * V::splat(1.0 / NORMS[2]));
        [
            scaled(u[0], 1.0 / NORMS[0], sum_p + sum_q),
            scaled(u[1] - u[2], P / NORMS[1], (u[3] - u[4]) * V::splat(Q / NORMS[2])),
            scaled(sum_p, P * P, scaled(sum_q, Q * Q, u[5])),
            V::zero(),
            V::zero(),
            V::zero(),
        ]
    }
}
