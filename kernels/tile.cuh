// The one loop over pairs of rows: a register-blocked tile, as in a matrix product.
//
// Specialised with -DFORM and -DFUNCTION, numbered as in gpusvdd/backends/space.py.
// Block   256 threads in a 16 x 16 square, on TILE rows of x and TILE rows of z.
// Thread  holds SPAN x SPAN pair values in registers, and reads its operands from shared memory 16 bytes at a time.
// Edges   Rows past the end repeat the last row, so every thread reaches every barrier with finite numbers.

enum Form { DOT, SQUARED, ABSOLUTE };
enum Function { EXP2, POWER, TANH };

constexpr int THREADS = 256, SIDE = 16;
constexpr int PACK = 16 / sizeof(real);
constexpr int SPAN = 2 * PACK;
constexpr int TILE = SIDE * SPAN;
constexpr int DEPTH = 32;  // Columns staged at once. Up to this many, a block stages its rows of x only once.

struct __align__(16) Pack {
  real lane[PACK];
};

// Column-major, so that a pack is neighbouring rows. The padding spreads the staging writes over the banks.
struct __align__(16) Staged {
  real x[DEPTH][TILE + PACK], z[DEPTH][TILE + PACK];
  real x_terms[TILE], z_terms[TILE], z_coef[TILE];
};

// `count` prepared rows: those in `listed`, or, where that is null, the first ones.
struct Rows {
  const real* values;
  const real* terms;
  const int* listed;
  int count;

  __device__ __forceinline__ index_t at(int position) const {
    position = min(position, count - 1);
    return listed ? listed[position] : position;
  }
};

// Where in the tile the thread's k-th row lies. Two packs half a tile apart keep the reads free of bank conflicts.
__device__ __forceinline__ int place(int thread, int k) { return k / PACK * (TILE / 2) + thread * PACK + k % PACK; }
__device__ __forceinline__ int x_place(int k) { return place(threadIdx.x / SIDE, k); }
__device__ __forceinline__ int z_place(int k) { return place(threadIdx.x % SIDE, k); }

__device__ __forceinline__ void read_span(const real* line, int thread, real (&out)[SPAN]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Pack pack = *reinterpret_cast<const Pack*>(line + place(thread, half * PACK));
#pragma unroll
    for (int k = 0; k < PACK; ++k) out[half * PACK + k] = pack.lane[k];
  }
}

// Eight threads read neighbouring columns of one row.
__device__ __forceinline__ void stage(const Rows& rows, int first, int columns, int column, int depth,
                                      real (&out)[DEPTH][TILE + PACK]) {
#pragma unroll 1
  for (int r = threadIdx.x / 8; r < TILE; r += THREADS / 8) {
    const real* source = rows.values + rows.at(first + r) * columns + column;
#pragma unroll
    for (int step = 0; step < DEPTH; step += 8) {
      const int c = step + threadIdx.x % 8;
      if (c < depth) out[c][r] = source[c];
    }
  }
}

// pairs[i][j] = pair(x_i, z_j) + term(z_j). Also stages the terms of x, and coef (null: none; 0 past the end).
// `same_x` promises that the last call had the same rows of x.
__device__ __forceinline__ void pair_tile(Staged& staged, const Rows& x, int x_first, bool same_x, const Rows& z,
                                          int z_first, const double* coef, int columns, real (&pairs)[SPAN][SPAN]) {
  const int t = threadIdx.x;
  for (int column = 0; column < columns; column += DEPTH) {
    const int depth = min(DEPTH, columns - column);
    __syncthreads();
    if (!same_x || columns > DEPTH) stage(x, x_first, columns, column, depth, staged.x);
    stage(z, z_first, columns, column, depth, staged.z);
    if (column == 0 && t < TILE) {
      if (!same_x) staged.x_terms[t] = x.terms[x.at(x_first + t)];
      staged.z_terms[t] = z.terms[z.at(z_first + t)];
      if (coef) staged.z_coef[t] = z_first + t < z.count ? real(coef[z_first + t]) : real(0);
    }
    __syncthreads();
    real a[SPAN], b[SPAN];
    if (column == 0) {
      read_span(staged.z_terms, t % SIDE, b);
#pragma unroll
      for (int i = 0; i < SPAN; ++i) {
#pragma unroll
        for (int j = 0; j < SPAN; ++j) pairs[i][j] = b[j];
      }
    }
#pragma unroll 2
    for (int c = 0; c < depth; ++c) {
      read_span(staged.x[c], t / SIDE, a);
      read_span(staged.z[c], t % SIDE, b);
#pragma unroll
      for (int i = 0; i < SPAN; ++i) {
#pragma unroll
        for (int j = 0; j < SPAN; ++j) {
          if (FORM == DOT) pairs[i][j] = fma(a[i], b[j], pairs[i][j]);
          if (FORM == SQUARED) pairs[i][j] = fma(-(a[i] - b[j]), a[i] - b[j], pairs[i][j]);
          if (FORM == ABSOLUTE) pairs[i][j] -= fabs(a[i] - b[j]);
        }
      }
    }
  }
}

// With denormals flushed, as CuPy compiles, the float exp2 is the single instruction ex2.approx.
__device__ __forceinline__ real kernel_value(real argument, int degree) {
  if (FUNCTION == EXP2) return exp2(argument);
  if (FUNCTION == TANH) return tanh(argument);
  real power = 1;
#pragma unroll 1
  for (int k = 0; k < degree; ++k) power *= argument;
  return power;
}

// After a reduction across a line of the square, its first SPAN threads each report one row.
__device__ __forceinline__ int reported_row(int x_first, int x_count) {
  const int k = threadIdx.x % SIDE;
  return k < SPAN && x_first + x_place(k) < x_count ? x_first + x_place(k) : -1;
}
