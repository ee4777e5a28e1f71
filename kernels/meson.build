# Meson reserves the prefix "cuda_", so no project can declare cuda_archs; yet it accepts the name on the command line.
# The declared spelling has a hyphen, and the other is read from there.
cuda_archs = get_option('cuda-archs')
foreach option : cuda_archs.length() == 0 ? meson.build_options().replace('\'', '').split() : []
    if option.startswith('-Dcuda_archs=') and not option.endswith('=')
        cuda_archs = option.split('=')[1].split(',')
    endif
endforeach
nvidia_smi = find_program('nvidia-smi', required: false)
if cuda_archs.length() == 0 and nvidia_smi.found()
    present = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
    known = run_command(nvcc, '--list-gpu-arch', check: true).stdout().split()
    foreach capability : present.returncode() == 0 ? present.stdout().split() : []
        arch = capability.replace('.', '')
        if 'compute_' + arch in known and capability.version_compare('>=7.5') and arch not in cuda_archs
            cuda_archs += arch
        endif
    endforeach
endif
if cuda_archs.length() == 0
    cuda_archs = ['75', '80', '86', '90']
endif
summary('CUDA architectures', cuda_archs, list_sep: ' ')

# The lowest architecture also leaves its PTX, which the driver compiles for any newer card.
cuda_args = ['--expt-relaxed-constexpr', '-fmad=false', '-Xfatbin=-compress-all', '--threads=2']
lowest = 1000
foreach entry : cuda_archs
    arch = entry.replace('-ptx', '').replace('.', '').replace('sm_', '')
    if arch.to_int() < 75
        error('cuda_archs: @0@ is too old; cmpshim needs compute capability 7.5 or more'.format(entry))
    endif
    lowest = arch.to_int() < lowest ? arch.to_int() : lowest
    if not entry.endswith('-ptx')
        # No kernel tells these two apart, so the compiler's front end runs once for both.
        cuda_args += '-gencode=arch=compute_@0@,code=sm_@1@'.format(
            arch == '86' and '80' in cuda_archs ? '80' : arch,
            arch,
        )
    endif
endforeach
cuda_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(lowest)

# Each folder that shim/ops/list.hpp names adds to these. The tests compile the first three for the CPU too.
tiled_sources = []
kernel_sources = files('core/scan.cu', 'core/staging.cu')
candidate_sources = files('candidates.cpp')
library_sources = files('device/vendor_library.cpp')  # they call NVIDIA's libraries
folders = []
foreach row : fs.read('../shim/ops/list.hpp').splitlines()
    if (row.strip().startswith('OP(') or row.strip().startswith('PART(')) and row.split('"')[1] not in folders
        folders += row.split('"')[1]
        subdir(folders[-1])
    endif
endforeach
device_sources = files('device/cuda_device.cpp', 'device/cuda_tuning_context.cpp', 'device/scratch_pool.cpp')

# The tiled kernels give their instructions in the order that spares the register file. Above -O1, ptxas changes it.
tiled_kernels = static_library(
    'tiled_kernels',
    tiled_sources,
    include_directories: root,
    dependencies: cuda_headers,
    cuda_args: cuda_args + '-Xptxas=-O1',
    gnu_symbol_visibility: 'inlineshidden',
)
# A card that has to compile PTX takes a whole module at a time, and may never need more than this one.
probe = static_library(
    'probe',
    'device/probe.cu',
    include_directories: root,
    dependencies: cuda_headers,
    cuda_args: cuda_args,
    gnu_symbol_visibility: 'inlineshidden',
)
kernels = static_library(
    'kernels',
    kernel_sources,
    candidate_sources,
    library_sources,
    device_sources,
    'device/results.cu',
    link_whole: [tiled_kernels, probe],
    include_directories: root,
    dependencies: cuda_headers,
    cuda_args: cuda_args,
    gnu_symbol_visibility: 'inlineshidden',
    override_options: as_one,
)
kernels_dep = declare_dependency(link_with: kernels, dependencies: [shim_dep, cudart, dl])
