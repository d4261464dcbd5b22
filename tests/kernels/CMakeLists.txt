opexpand_tests(kernels opexpand::kernels hwy::hwy TBB::tbb)
