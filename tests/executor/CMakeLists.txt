opexpand_tests(executor opexpand::toolkit opexpand::verify TBB::tbb)
