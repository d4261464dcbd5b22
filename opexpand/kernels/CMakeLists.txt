opexpand_folder(kernels PUBLIC opexpand::ir PRIVATE opexpand::infer hwy::hwy TBB::tbb DNNL::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Lets GCC interleave the polynomials of a block's vectors, which it otherwise emits one after the other.
set_source_files_properties(tiles/chain.cc PROPERTIES
                            COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

if(xbyak_FOUND)
  target_link_libraries(opexpand_kernels PRIVATE xbyak::xbyak)
  set_source_files_properties(codegen/machine_code.cc PROPERTIES COMPILE_DEFINITIONS OPEXPAND_GENERATES_X86)
else()
  file(GLOB x86_sources codegen/x86/*.cc)
  set_source_files_properties(${x86_sources} PROPERTIES HEADER_FILE_ONLY ON)
endif()
