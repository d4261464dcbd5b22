opexpand_folder(executor PUBLIC opexpand::expander opexpand::kernels PRIVATE TBB::tbb)
