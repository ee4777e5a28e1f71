# The cmpshim command.
cli_sources = files(
    'advice.cpp',
    'bench.cpp',
    'child.cpp',
    'configuration.cpp',
    'doctor.cpp',
    'env_file.cpp',
    'explain.cpp',
    'gpus.cpp',
    'import.cpp',
    'install.cpp',
    'output.cpp',
    'replay.cpp',
    'run.cpp',
    'signals.cpp',
    'status.cpp',
    'tables.cpp',
    'tune.cpp',
)
cli_headers = declare_dependency(
    compile_args: '-DCMPSHIM_VERSION="@0@"'.format(meson.project_version()),
    dependencies: [shim_headers, cuda_headers, json],
)
cli = static_library('cli', cli_sources, dependencies: cli_headers, override_options: as_one + ['optimization=0'])
cli_main = static_library(
    'cli_main',
    'main.cpp',
    dependencies: [cli_headers, dependency('CLI11').partial_dependency(includes: true, compile_args: false)],
    override_options: ['optimization=0'],
)
