cmake_minimum_required(VERSION 3.20)
project(train CXX)

find_package(stepgraph 0.2 REQUIRED)

option(GPU "Run on a GPU" OFF)
if(GPU)
  enable_language(CUDA)
else()
  set_source_files_properties(train.cu PROPERTIES LANGUAGE CXX)
endif()

add_executable(train train.cu)
target_link_libraries(train PRIVATE stepgraph::stepgraph)
