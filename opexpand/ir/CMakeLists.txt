opexpand_folder(ir PUBLIC $<BUILD_INTERFACE:fmt::fmt> PRIVATE opexpand_boost)
