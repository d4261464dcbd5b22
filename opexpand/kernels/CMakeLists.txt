opexpand_folder(kernels PUBLIC opexpand::ir PRIVATE hwy::hwy TBB::tbb DNNL::dnnl OpenMP::OpenMP_CXX)
