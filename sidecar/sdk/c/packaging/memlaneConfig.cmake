# find_package(memlane) gives the targets memlane::memlane, which is shared, and memlane::static.

if(NOT TARGET memlane::memlane)
  get_filename_component(_memlane_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

  add_library(memlane::memlane SHARED IMPORTED)
  set_target_properties(memlane::memlane PROPERTIES
    IMPORTED_LOCATION "${_memlane_prefix}/lib/libmemlane.so.1"
    IMPORTED_SONAME libmemlane.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_memlane_prefix}/include")

  add_library(memlane::static STATIC IMPORTED)
  set_target_properties(memlane::static PROPERTIES
    IMPORTED_LOCATION "${_memlane_prefix}/lib/libmemlane.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_memlane_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;rt;m")

  unset(_memlane_prefix)
endif()
