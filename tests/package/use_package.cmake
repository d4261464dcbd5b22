# Installs opexpand, moves the installation, builds examples/ against it, and follows docs/rules.md. Then
# builds and runs the manual's other snippets.

# expect(PATTERN COMMAND...): the command succeeds, and what it prints matches.
function(expect pattern)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${WORK} RESULT_VARIABLE code OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT code EQUAL 0 OR NOT text MATCHES "${pattern}")
    list(JOIN ARGN " " command)
    message(FATAL_ERROR "${command}\nshould print '${pattern}', but ended with ${code} after:\n${text}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})
expect("Installing[^\n]*third_party/onnx/LICENSE"
       ${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed)
file(RENAME ${WORK}/installed ${WORK}/moved)
set(opexpand ${WORK}/moved/bin/opexpand)

execute_process(COMMAND ldd ${opexpand} OUTPUT_VARIABLE libraries COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "=> ${WORK}/moved/" "" libraries "${libraries}")
string(REGEX REPLACE "=> (/usr)?/lib(64)?/" "" libraries "${libraries}")
if(libraries MATCHES "[^\n]*=>[^\n]*")
  message(FATAL_ERROR "the installed program needs more than the package and the system: ${CMAKE_MATCH_0}")
endif()

file(COPY ${SOURCE}/examples/ DESTINATION ${WORK})
expect("Generating done" ${CMAKE_COMMAND} -S . -B build -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER}
       -DCMAKE_PREFIX_PATH=${WORK}/moved)
expect("snake" ${CMAKE_COMMAND} --build build)

set(plugin --plugin build/snake.so)
expect("com.example.Snake/formula" ${opexpand} rewrite snake/model.onnxtxt -o rknn.onnx --target rknn-2.3 --dim batch=1 ${plugin})
expect("1 rule passed" ${opexpand} rules --test com.example.Snake ${plugin})
expect("1 step,.*region\\(" ${opexpand} run snake/model.onnxtxt --profile ${plugin})
expect("Wrote" ${opexpand} rewrite snake/model.onnxtxt -o function.onnx --target core --rules snake/rules.onnxtxt)
expect("1 rule passed" ${opexpand} rules --test com.example.Snake --rules snake/rules.onnxtxt)
expect("1 rule passed" ${opexpand} rules --test com.example.BesselJ0 --plugin build/bessel.so)
expect("Verified on 3 of 3" ${opexpand} verify snake/spelt_out.onnxtxt rknn.onnx)
expect("Verified on 3 of 3" ${opexpand} verify function.onnx rknn.onnx)
expect("5 nodes at opset 18 became 1 .*Verified" ${opexpand} rewrite snake/spelt_out.onnxtxt -o fused.onnx
       --target snake/my_npu.toml --verify ${plugin} --plugin build/fuse_snake.so)
# softmax(1, 1, 1), and softmax(2, 2, 1) = (e, e, 1) / (2e + 1).
expect("shares = float32.2,3. {0.333333, 0.333333, 0.333333, 0.422319, 0.422319, 0.155362}" build/build_and_run)

expect("Generating done" ${CMAKE_COMMAND} -S ${SOURCE}/tests/package/manual -B manual -G ${GENERATOR}
       -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${WORK}/moved)
expect("manual" ${CMAKE_COMMAND} --build manual)
expect("All of it works" manual/manual ${WORK}/moved/lib/opexpand/libopexpand_ort.so)
if(MPIEXEC)
  expect("All of it works.*All of it works" ${MPIEXEC} -n 2 manual/manual)
endif()

if(DEFINED ENV{FMT9_PREFIX})
  cmake_path(GET ORT_INCLUDE_DIR PARENT_PATH includes)
  expect("Generating done" ${CMAKE_COMMAND} -S ${SOURCE}/tests/package/neighbours -B neighbours -G ${GENERATOR}
         -DCMAKE_CXX_COMPILER=${COMPILER} -Dopexpand_ROOT=${WORK}/moved -Dfmt_ROOT=$ENV{FMT9_PREFIX}
         -Dspdlog_ROOT=$ENV{FMT9_PREFIX} -DOWN_ORT_INCLUDE_DIR=${ORT_INCLUDE_DIR}
         -DOWN_ORT_LIBRARY=${includes}/../lib/libonnxruntime.so)
  expect("neighbours" ${CMAKE_COMMAND} --build neighbours)
  expect("own fmt 9, own ONNX Runtime 1.2.*ONNX Runtime 1.3.*Verified.*a message about float16" neighbours/neighbours)
endif()

file(REMOVE_RECURSE ${WORK})
