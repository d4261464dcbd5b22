opexpand_folder(kernels PUBLIC opexpand::ir PRIVATE opexpand::infer hwy::hwy TBB::tbb DNNL::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Lets GCC interleave the polynomials of a block's vectors, which it otherwise emits one after the other.
set_source_files_properties(tiles/chain.cc PROPERTIES
                            COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
