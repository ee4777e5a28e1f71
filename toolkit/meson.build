# Finds CUDA's headers and libraries by asking nvcc where its own are. Meson's dependency('cuda') looks only under
# /usr/local, so it misses a distribution's toolkit, and may pair one toolkit's nvcc with another's runtime.
advice = 'cmpshim needs the CUDA toolkit, 12.0 or later. Put its bin folder, such as /usr/local/cuda/bin, first in PATH.'
nvcc = find_program('nvcc', required: false)
said = nvcc.found() ? run_command(nvcc, '--version', check: false).stdout().split('release ') : []
if said.length() < 2
    error('No working nvcc was found. ' + advice)
endif
release = said[1].split(',')[0]
if release.version_compare('<12')
    error('The nvcc in PATH is of CUDA @0@. @1@'.format(release, advice))
endif
add_languages('cuda', native: false)

cuda_includes = []
cuda_library_folders = []
foreach line : run_command(nvcc, '--dryrun', '-E', '-x', 'cu', '/dev/null', check: true).stderr().splitlines()
    if not (line.startswith('#$ INCLUDES=') or line.startswith('#$ LIBRARIES='))
        continue
    endif
    foreach word : line.replace('"', ' ').replace('=', ' ').split()
        # The compiler's own folders must keep their place in its search.
        if word.startswith('-I') and word != '-I/usr/include'
            cuda_includes += '-isystem' + word.substring(2)
        elif word.startswith('-L') and not word.endswith('/stubs')
            cuda_library_folders += word.substring(2)
        endif
    endforeach
endforeach
cuda_headers = declare_dependency(compile_args: cuda_includes)

header_release = cpp.get_define('CUDART_VERSION', prefix: '#include <cuda_runtime_api.h>', dependencies: cuda_headers)
if header_release.to_int() != 1000 * release.split('.')[0].to_int() + 10 * release.split('.')[1].to_int()
    error(
        'nvcc is of CUDA @0@, but cuda_runtime_api.h has CUDART_VERSION @1@. Take other toolkits out of CPATH and CXXFLAGS.'.format(
            release,
            header_release,
        ),
    )
endif
cudart = declare_dependency(
    dependencies: [
        cpp.find_library('cudart_static', dirs: cuda_library_folders, static: true),
        cuda_headers,
        dl,
        threads,
    ],
    link_args: '-lrt',
)
if get_option('wheel')
    subdir_done()
endif

# Only programs that play the application link to the vendor's libraries.
searched = []
foreach folder : cuda_library_folders
    searched += ['-L' + folder, '-Wl,-rpath,' + folder]
endforeach
cublas = declare_dependency(dependencies: cuda_headers, link_args: searched + ['-lcudart', '-lcublas', '-lcublasLt'])
# No symbol of it is used: it stands for the copy that an application would have loaded.
cufft = declare_dependency(dependencies: cublas, link_args: ['-Wl,--no-as-needed,-lcufft,--as-needed'])

# Only tests and benchmarks need cuDNN: the system's, or else that of NVIDIA's pip package.
cudnn = declare_dependency(compile_args: '-DCMPSHIM_WITH_CUDNN_H', dependencies: cublas)
in_pip = run_command(python, '-c', 'import nvidia.cudnn; print(*list(nvidia.cudnn.__path__)[:1])', check: false)
if cpp.has_header('cudnn.h', dependencies: cuda_headers) or in_pip.returncode() != 0
    cudnn = declare_dependency(dependencies: cudnn, link_args: '-lcudnn')
else
    folder = in_pip.stdout().strip()
    cudnn = declare_dependency(
        dependencies: cudnn,
        compile_args: ['-isystem', folder / 'include'],
        link_args: [folder / 'lib/libcudnn.so.9', '-Wl,-rpath,' + folder / 'lib'],
    )
endif
