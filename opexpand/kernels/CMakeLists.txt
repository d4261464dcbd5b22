opexpand_folder(kernels PUBLIC opexpand::ir PRIVATE opexpand::infer hwy::hwy TBB::tbb DNNL::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
