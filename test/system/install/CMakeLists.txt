cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

find_package(stepgraph 0.1 REQUIRED)

add_executable(model ${SAMPLES}/model.cc)
target_link_libraries(model PRIVATE stepgraph::ops)
add_executable(own_workload ${SAMPLES}/own_workload.cc)
target_link_libraries(own_workload PRIVATE stepgraph::cli)

if(WITH_CUDA)
  enable_language(CUDA)
  add_executable(solver ${SAMPLES}/solver.cu)
  target_link_libraries(solver PRIVATE stepgraph::stepgraph)
endif()
