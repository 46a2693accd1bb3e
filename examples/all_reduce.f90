! The ranks of an MPI job add up their arrays with Weft. MPI only starts them and shares the id.
!
!   mpifort PREFIX/include/weft/nccl.f90 all_reduce.f90 -L PREFIX/lib -lweft
program all_reduce
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use nccl
  implicit none
  real(c_double), target :: numbers(3)
  type(ncclUniqueId) :: id
  type(ncclComm) :: comm
  integer :: rank, ranks

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (rank == 0) call check(ncclGetUniqueId(id))
  call MPI_Bcast(id%internal, NCCL_UNIQUE_ID_BYTES, MPI_CHARACTER, 0, MPI_COMM_WORLD)
  call check(ncclCommInitRank(comm, ranks, id, rank))

  numbers = [1, 10, 100] * (rank + 1)
  call check(ncclAllReduce(c_loc(numbers), c_loc(numbers), size(numbers, kind=c_size_t), &
                           ncclDouble, ncclSum, comm, c_null_ptr))
  print '(a, i0, a, 3(1x, f0.1))', 'rank ', rank, ' has', numbers

  call check(ncclCommDestroy(comm))
  call MPI_Finalize()

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status

    if (status == ncclSuccess) return
    print '(a)', ncclGetErrorString(status) // ': ' // ncclGetLastError(NCCL_COMM_NULL)
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine
end program
