opexpand_tests(executor opexpand::opexpand TBB::tbb)
