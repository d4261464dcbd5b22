# Runs on installing. Adds the licence texts of the packages in conda_records whose code went into the installation.
# Conda keeps most of those texts in its package cache, not in the environment.
set(header_only cli11 libboost-headers nlohmann_json tomlplusplus xbyak)
list(JOIN header_only "|" header_only)

set(libraries ${CMAKE_INSTALL_MANIFEST_FILES})
list(FILTER libraries INCLUDE REGEX "\\.so")
list(FILTER libraries EXCLUDE REGEX "libopexpand_ort")  # It is not conda's, and comes with its own texts.
list(TRANSFORM libraries REPLACE "^.*/" "")
list(TRANSFORM libraries REPLACE "[.+]" "[\\0]")
list(JOIN libraries "|" libraries)

file(GLOB records ${conda_records}/*.json)
foreach(record IN LISTS records)
  cmake_path(GET record STEM LAST_ONLY package)
  file(READ ${record} json)
  if(package MATCHES "^(${header_only})-" OR json MATCHES "\"lib/(${libraries})\"")
    string(JSON cached ERROR_VARIABLE missing GET "${json}" extracted_package_dir)
    set(destination ${CMAKE_INSTALL_PREFIX}/share/doc/opexpand/third_party/${package})
    if(IS_DIRECTORY ${cached}/info/licenses)
      file(INSTALL ${cached}/info/licenses/ DESTINATION ${destination})
    elseif(json MATCHES "\"(share/licenses/[^\"]*)\"")
      # GCC's libraries carry only their exception to the GPL, whose text comes with the compiler.
      file(INSTALL ${conda_records}/../${CMAKE_MATCH_1} ${conda_records}/../share/man/man7/gpl.7
           DESTINATION ${destination} OPTIONAL)
    else()
      message(WARNING "conda's package cache has no licence text for ${package}; add it before you distribute this")
    endif()
  endif()
endforeach()
