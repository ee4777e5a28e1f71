# From the vendors' arguments to a Call. They touch no GPU, so the tests link them too.
decoder_sources = files(
    'cublas/blas_terms.cpp',
    'cublas/translate.cpp',
    'cublaslt/translate.cpp',
    'cudnn/graph.cpp',
    'cudnn/legacy.cpp',
    'cudnn/shadows.cpp',
    'cudnn/terms.cpp',
    'torch/decode.cpp',
)
decoders = static_library(
    'decoders',
    decoder_sources,
    dependencies: [shim_dep, cuda_headers],
    gnu_symbol_visibility: 'inlineshidden',
    override_options: as_one,
)
decoders_dep = declare_dependency(link_with: decoders, dependencies: [shim_dep, cuda_headers, dl])

adapter_sources = files('process.cpp', 'torch/exports.cpp', 'torch/python.cpp')
core_sources = adapter_sources + files(
    'callers.cpp',
    'cublas/intercept.cpp',
    'cublaslt/intercept.cpp',
    'cudnn/intercept.cpp',
    'entries.cpp',
    'kernel_registration.cpp',
)
core_map = files('core.map')
core_link_args = static_runtime + [
    '-Wl,--no-undefined,-z,nodelete',
    '-Wl,--wrap=__cudaRegisterFunction',
    '-Wl,--version-script=' + meson.current_source_dir() / 'core.map',
]

preload_sources = files(
    'preload/dlsym_hook.cpp',
    'preload/exports.cpp',
    'preload/forward.cpp',
    'preload/load_core.cpp',
    'preload/python_hook.cpp',
)
preload_map = files('preload/exports.map')
preload_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'preload/exports.map']

adapter_files = files(
    'torch/cmpshim/__init__.py',
    'torch/cmpshim/_activations.py',
    'torch/cmpshim/_adapter.py',
    'torch/cmpshim/_attention.py',
    'torch/cmpshim/_attention_back_ends.py',
    'torch/cmpshim/_convolutions.py',
    'torch/cmpshim/_core.py',
    'torch/cmpshim/_eigh.py',
    'torch/cmpshim/_hooks.py',
    'torch/cmpshim/_norms.py',
    'torch/cmpshim/_override.py',
    'torch/cmpshim/_plans.py',
    'torch/cmpshim/_replay/__init__.py',
    'torch/cmpshim/_replay/__main__.py',
    'torch/cmpshim/_replay/driver.py',
    'torch/cmpshim/_replay/gemm.py',
    'torch/cmpshim/_replay/libraries.py',
    'torch/cmpshim/_replay/problem.py',
    'torch/cmpshim/_replay/pytorch.py',
    'torch/cmpshim/_resample.py',
    'torch/cmpshim/_untraced.py',
    'torch/cmpshim/presets/anima.csv',
    'torch/cmpshim/presets/benchmark.csv',
    'torch/cmpshim/presets/flux.csv',
    'torch/cmpshim/presets/llm.csv',
    'torch/cmpshim/presets/sdxl.csv',
    'torch/cmpshim/presets/wan.csv',
    'torch/cmpshim/py.typed',
    'torch/cmpshim_adapter-1.dist-info/METADATA',
    'torch/cmpshim_adapter-1.dist-info/entry_points.txt',
)
