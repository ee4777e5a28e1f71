project(
    'cmpshim',
    'cpp',
    version: '0.1.0',
    license: 'MIT',
    meson_version: '>=1.10',
    default_options: ['cpp_std=c++20', 'cuda_std=c++20', 'optimization=2', 'debug=false', 'warning_level=2'],
)

python = import('python').find_installation(get_option('wheel') ? '' : 'python3', pure: false)
fs = import('fs')
root = include_directories('.')
cpp = meson.get_compiler('cpp')

# All header-only, so that the build runs on a machine that has none of them.
fmt = dependency('fmt').partial_dependency(includes: true, compile_args: false)
add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
add_project_arguments('-Xcompiler=-Wno-missing-field-initializers', language: 'cuda')
add_project_arguments('-DFMT_HEADER_ONLY', language: ['cpp', 'cuda'])
json = dependency('nlohmann_json')
cpp.has_header('toml.hpp', required: true)
dl = dependency('dl')
threads = dependency('threads')

subdir('toolkit')

# -l:libstdc++.a comes before the -lstdc++ that meson adds for CUDA.
static_runtime = ['-static-libstdc++', '-l:libstdc++.a', '-static-libgcc']

# A target's files compile as one, since each would take nearly as long alone for the headers that they share. So the
# names that are private to its files must differ.
as_one = ['unity=on', 'unity_size=100']

# An install keeps its parts together, as the build folder does.
home = get_option('wheel') ? python.get_install_dir(pure: false) / '_cmpshim' : get_option('libdir') / 'cmpshim'

subdir('shim')
subdir('rewrite')
subdir('kernels')
subdir('interpose')
subdir('cli')

# The products are declared here because that puts them at the top of the build folder.
core = shared_module(
    'cmpshim_core',
    core_sources,
    dependencies: [decoders_dep, kernels_dep, rewrite_dep, dl],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: core_link_args,
    link_depends: core_map,
    override_options: as_one,
    link_language: 'cpp',
    install: true,
    install_dir: home,
)
preload = shared_library(
    'cmpshim',
    preload_sources,
    include_directories: root,
    dependencies: dl,
    cpp_args: ['-fno-exceptions', '-fno-rtti'],
    gnu_symbol_visibility: 'inlineshidden',
    override_options: as_one + ['optimization=2'],
    link_args: preload_link_args,
    link_depends: preload_map,
    install: true,
    install_dir: home,
)

command = executable(
    'cmpshim',
    link_whole: cli_main,
    link_with: cli,
    dependencies: [rewrite_dep, dl],
    link_args: static_runtime,
    link_language: 'cpp',
    install: true,
    install_dir: home,
)

# The Python package, in the folder python/ beside the libraries, where the preload looks for it.
adapter = custom_target(
    'adapter',
    output: 'python',
    depfile: 'python.d',
    command: [
        python,
        files('packaging/stage.py'),
        meson.project_source_root() / 'python',
        print_abi,
        '@OUTPUT@',
        '@DEPFILE@',
    ],
    install: true,
    install_dir: home,
    install_tag: 'runtime',
)

subdir('packaging')
if not get_option('wheel')
    subdir('examples')
    subdir('bench')
    subdir('tests')
endif
