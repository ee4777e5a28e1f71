# The cmpshim command.

# Whatever the kernels are built for, the self-test has every chip that can be rewritten.
for_every_chip = [
    nvcc,
    '-fatbin',
    '-Xfatbin=-compress-all',
    '-arch=compute_75',
    '-code=sm_75,sm_80,sm_86,sm_90',
    '-o',
    '@OUTPUT@',
    '@INPUT@',
]
self_test_image = custom_target(input: 'self_test_kernels.cu', output: 'self_test.fatbin', command: for_every_chip)
self_test_header = custom_target(
    input: self_test_image,
    output: 'self_test_kernels.h',
    command: [
        find_program('bin2c'),
        '--static',
        '--const',
        '--type',
        'longlong',
        '--name',
        'kSelfTestKernels',
        '@INPUT@',
    ],
    capture: true,
)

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
    'rewrite.cpp',
    'rewriting.cpp',
    'run.cpp',
    'self_test.cpp',
    'signals.cpp',
    'status.cpp',
    'tables.cpp',
    'tune.cpp',
) + [self_test_header]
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
