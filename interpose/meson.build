# From the vendors' arguments to a Call. They touch no GPU, so the tests link them too.
decoders = static_library(
    'decoders',
    'cublas/blas_terms.cpp',
    'cublas/translate.cpp',
    'cublaslt/translate.cpp',
    'cudnn/graph.cpp',
    'cudnn/legacy.cpp',
    'cudnn/shadows.cpp',
    'cudnn/terms.cpp',
    dependencies: [shim_dep, cuda_headers, cudnn_headers],
    gnu_symbol_visibility: 'inlineshidden',
)
decoders_dep = declare_dependency(link_with: decoders, dependencies: [shim_dep, cuda_headers, cudnn_headers, dl])

core_sources = files(
    'callers.cpp',
    'cublas/intercept.cpp',
    'cublaslt/intercept.cpp',
    'cudnn/intercept.cpp',
    'entries.cpp',
    'process.cpp',
)
core_map = files('core.map')
core_link_args = [
    '-static-libstdc++',
    '-l:libstdc++.a',  # before the -lstdc++ that meson adds for CUDA
    '-static-libgcc',
    '-Wl,--no-undefined,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'core.map',
]

preload_sources = files('preload/exports.cpp', 'preload/forward.cpp', 'preload/load_core.cpp')
preload_map = files('preload/exports.map')
preload_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'preload/exports.map']
