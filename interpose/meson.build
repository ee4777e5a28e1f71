# From the vendors' arguments to a Call. They touch no GPU, so the tests link them too.
decoder_sources = files(
    'cublas/blas_terms.cpp',
    'cublas/translate.cpp',
    'cublaslt/translate.cpp',
    'cudnn/graph.cpp',
    'cudnn/legacy.cpp',
    'cudnn/descriptor_tracker.cpp',
    'cudnn/terms.cpp',
    'torch/abi.cpp',
)
decoders = static_library(
    'decoders',
    decoder_sources,
    dependencies: [shim_dep, cuda_headers],
    gnu_symbol_visibility: 'inlineshidden',
    override_options: as_one,
)
decoders_dep = declare_dependency(link_with: decoders, dependencies: [shim_dep, cuda_headers, dl])

print_abi = executable('print_abi', 'torch/print_abi.cpp', dependencies: decoders_dep, link_args: static_runtime)

core_sources = files(
    'callers.cpp',
    'cublas/intercept.cpp',
    'cublaslt/intercept.cpp',
    'cudnn/intercept.cpp',
    'driver/cards.cpp',
    'driver/intercept.cpp',
    'driver/loader.cpp',
    'entries.cpp',
    'ggml/attention.cpp',
    'ggml/hooks.cpp',
    'ggml/job.cpp',
    'ggml/product.cpp',
    'ggml/steer.cpp',
    'ggml/workspace.cpp',
    'kernel_registration.cpp',
    'process.cpp',
    'services.cpp',
    'torch/exports.cpp',
    'torch/python.cpp',
)
core_map = files('core.map')
core_link_args = static_runtime + [
    '-Wl,--no-undefined,-z,nodelete',
    '-Wl,--wrap=__cudaRegisterFunction',
    '-Wl,--version-script=' + meson.current_source_dir() / 'core.map',
]

preload_sources = files(
    'preload/dlsym_hook.cpp',
    'preload/driver_hook.cpp',
    'preload/driver_imports.cpp',
    'preload/exports.cpp',
    'preload/forward.cpp',
    'preload/load_core.cpp',
    'preload/python_hook.cpp',
)
preload_map = files('preload/exports.map')
preload_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'preload/exports.map']
