opexpand_folder(toolkit OPTIMIZE 1 PUBLIC opexpand::verify opexpand::rules opexpand::kernels opexpand::emitter
                opexpand::infer opexpand::ir PRIVATE ${CMAKE_DL_LIBS})
add_library(opexpand::opexpand ALIAS opexpand_toolkit)
