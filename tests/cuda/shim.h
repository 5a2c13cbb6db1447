// What NVRTC provides, so that g++ can compile the kernels' source for the CPU.
#define __global__
#define __device__
#define __shared__ static
#define __syncthreads()
#define __launch_bounds__(threads)

static struct { unsigned x; } blockIdx, blockDim, threadIdx;

// <cmath> would take longer to compile than the kernels do.
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(fabs)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(erf) UNARY(erfc) UNARY(lgamma)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(hypot) BINARY(atan2) BINARY(fmod) BINARY(copysign)

// The C library lacks this one, so it is found by bisection.
static inline double erfinv(double y) {
  double size = fabs(y), low = 0, high = size < 0.5 ? size : 6;
  if (!(size < 1)) return size == 1 ? y * __builtin_inf() : __builtin_nan("");
  for (int i = 0; i < 80; i++) {
    double x = (low + high) / 2;
    ((size < 0.5 ? erf(x) < size : erfc(x) > 1 - size) ? low : high) = x;
  }
  return y < 0 ? -high : high;
}
static inline float erfinvf(float y) { return (float)erfinv(y); }

#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

// One thread after another, the last first: a thread may read only what later ones have shared.
#define RUNNER(name, ...)                                                    \
  extern "C" void run_##name(long long* w, unsigned blocks, unsigned size) { \
    blockDim.x = size;                                                       \
    for (blockIdx.x = blocks; blockIdx.x--;)                                 \
      for (threadIdx.x = size; threadIdx.x--;) name(__VA_ARGS__);            \
  }
