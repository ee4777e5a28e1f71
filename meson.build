project(
    'cmpshim',
    ['cpp', 'cuda'],
    version: '0.1.0',
    license: 'MIT',
    meson_version: '>=1.10',
    default_options: ['cpp_std=c++20', 'cuda_std=c++20', 'optimization=2', 'debug=false', 'warning_level=2'],
)

root = include_directories('.')
cpp = meson.get_compiler('cpp')

# All header-only, so that the build runs on a machine that has none of them.
fmt = dependency('fmt').partial_dependency(includes: true, compile_args: false)
add_project_arguments('-DFMT_HEADER_ONLY', language: ['cpp', 'cuda'])
json = dependency('nlohmann_json')
cpp.has_header('toml.hpp', required: true)
dl = dependency('dl')
threads = dependency('threads')

cudart = dependency('cuda', version: '>=12', modules: ['cudart_static'], static: true, include_type: 'system')
cuda_headers = cudart.partial_dependency(includes: true, compile_args: true)
# Only programs that play the application link to the vendor's libraries.
cublas = dependency('cuda', modules: ['cublas', 'cublasLt'], static: false, include_type: 'system')

subdir('shim')
subdir('kernels')
subdir('interpose')

# The libraries are declared here because that puts them at the top of the build folder.
core = shared_module(
    'cmpshim_core',
    core_sources,
    dependencies: [decoders_dep, kernels_dep, dl],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: core_link_args,
    link_depends: core_map,
    link_language: 'cpp',
    install: true,
)
preload = shared_library(
    'cmpshim',
    preload_sources,
    include_directories: root,
    dependencies: dl,
    cpp_args: ['-fno-exceptions', '-fno-rtti'],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: preload_link_args,
    link_depends: preload_map,
    install: true,
)

subdir('examples')
subdir('bench')
subdir('tests')
