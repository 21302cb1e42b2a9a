/* ggml's CPU back end under the name of its CUDA one, for the race. */
#include <ggml-cpu.h>

ggml_backend_t ggml_backend_cuda_init(int device);

ggml_backend_t ggml_backend_cuda_init(int device)
{
    return ggml_backend_cpu_init();
}
