# The cmpshim command. Its files compile as one, since each would take as long alone for the headers that they share.
cli11 = dependency('CLI11').partial_dependency(includes: true, compile_args: false)
cli = static_library(
    'cli',
    'bench.cpp',
    'child.cpp',
    'configuration.cpp',
    'doctor.cpp',
    'explain.cpp',
    'gpus.cpp',
    'install.cpp',
    'main.cpp',
    'output.cpp',
    'problem.cpp',
    'replay.cpp',
    'run.cpp',
    'signals.cpp',
    'tables.cpp',
    'tune.cpp',
    cpp_args: '-DCMPSHIM_VERSION="@0@"'.format(meson.project_version()),
    dependencies: [shim_dep, cuda_headers, json, cli11],
    override_options: {'unity': 'on', 'unity_size': 100, 'optimization': '0'},
)
