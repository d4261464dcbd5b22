# Builds the library opexpand_onnx from ONNX's sources: the messages, the schemas with their inference, the parser, the
# printer and the checker.
set(onnx ${OPEXPAND_ONNX_SOURCES}/onnx)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(messages onnx-ml onnx-operators-ml onnx-data)
list(TRANSFORM messages REPLACE ".+" "onnx/\\0.proto" OUTPUT_VARIABLE protos)
list(TRANSFORM messages REPLACE ".+" "${generated}/onnx/\\0.pb.cc" OUTPUT_VARIABLE message_sources)
list(TRANSFORM messages REPLACE ".+" "${generated}/onnx/\\0.pb.h" OUTPUT_VARIABLE message_headers)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${message_sources} ${message_headers} COMMAND protobuf::protoc --cpp_out=${generated} ${protos}
                   WORKING_DIRECTORY ${OPEXPAND_ONNX_SOURCES} DEPENDS ${onnx}/onnx-ml.proto)
add_custom_target(opexpand_onnx_messages DEPENDS ${message_headers})

add_library(opexpand_onnx_headers INTERFACE)
target_include_directories(opexpand_onnx_headers SYSTEM INTERFACE ${OPEXPAND_ONNX_SOURCES} ${generated})
target_compile_definitions(opexpand_onnx_headers INTERFACE ONNX_ML=1 ONNX_NAMESPACE=onnx __ONNX_NO_DOC_STRINGS)
target_link_libraries(opexpand_onnx_headers INTERFACE protobuf::libprotobuf-lite)
add_dependencies(opexpand_onnx_headers opexpand_onnx_messages)

# opexpand_onnx_part(NAME TYPE LEVEL sources...)
function(opexpand_onnx_part name type level)
  add_library(${name} ${type} ${ARGN})
  target_link_libraries(${name} PUBLIC $<BUILD_INTERFACE:opexpand_onnx_headers>)
  target_compile_options(${name} PRIVATE -O${level} -w -fno-semantic-interposition)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()

# The ops' definitions are most of the code, and each runs once: optimising them would double a cold build.
file(GLOB definitions ${onnx}/defs/*/*.cc)
opexpand_onnx_part(opexpand_onnx_definitions OBJECT 0 ${definitions} ${onnx}/checker.cc ${onnx}/defs/printer.cc
                   ${generated}/onnx/onnx-data.pb.cc)
target_precompile_headers(opexpand_onnx_definitions PRIVATE <onnx/defs/function.h> <onnx/defs/schema.h>)

# The linker keeps the first copy of an inline function, which should be an optimised one.
file(GLOB core ${onnx}/defs/*.cc)
list(FILTER core EXCLUDE REGEX "printer")
opexpand_onnx_part(opexpand_onnx_core OBJECT 1 ${core} ${onnx}/common/assertions.cc ${onnx}/common/status.cc
                   ${onnx}/shape_inference/implementation.cc)
target_precompile_headers(opexpand_onnx_core PRIVATE <onnx/defs/function.h> <onnx/defs/schema.h>)
opexpand_onnx_part(opexpand_onnx_proto OBJECT 2 ${generated}/onnx/onnx-ml.pb.cc)
# Function bodies use one class of the inliner. Hidden, the rest is dropped, and with it the need for ONNX's converter.
opexpand_onnx_part(opexpand_onnx_inliner OBJECT 0 ${onnx}/inliner/inliner.cc)
target_compile_options(opexpand_onnx_inliner PRIVATE -fvisibility=hidden -fvisibility-inlines-hidden -ffunction-sections
                       -fdata-sections)
opexpand_onnx_part(opexpand_onnx SHARED 0 $<TARGET_OBJECTS:opexpand_onnx_proto> $<TARGET_OBJECTS:opexpand_onnx_core>
                   $<TARGET_OBJECTS:opexpand_onnx_definitions> $<TARGET_OBJECTS:opexpand_onnx_inliner>)
target_link_options(opexpand_onnx PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions,--gc-sections>)
if(NOT OPEXPAND_SANITIZE)  # A sanitizer's functions are in the program.
  target_link_options(opexpand_onnx PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
endif()
opexpand_keep_templates_private(opexpand_onnx)
