! Three ranks in one thread, with no MPI. It prints what the test compares.
program ranks
  use, intrinsic :: iso_c_binding
  use nccl
  implicit none
  integer(c_size_t), parameter :: counts(3) = [1, 2, 3], displacements(3) = [0, 1, 3]
  integer(c_int), target :: mine(3, 0:2), gathered(6, 0:2)
  type(ncclComm) :: comms(0:2)
  type(ncclUniqueId) :: id
  integer :: rank, status

  call check(ncclGetUniqueId(id))
  call check(ncclGroupStart())
  do rank = 0, 2
    call check(ncclCommInitRank(comms(rank), 3, id, rank))
  end do
  call check(ncclGroupEnd())

  gathered = 0
  call check(ncclGroupStart())
  do rank = 0, 2
    mine(:, rank) = rank + 1
    call check(weftAllGatherv(c_loc(mine(1, rank)), c_loc(gathered(1, rank)), counts, &
                              displacements, ncclInt32, comms(rank), c_null_ptr))
  end do
  call check(ncclGroupEnd())
  print '(6i1)', gathered

  status = ncclSend(c_loc(mine), 1_c_size_t, ncclInt32, 7, comms(0), c_null_ptr)
  print '(a)', '[' // ncclGetErrorString(status) // '] ' // ncclGetLastError(NCCL_COMM_NULL)
  do rank = 0, 2
    call check(ncclCommDestroy(comms(rank)))
  end do

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status

    if (status /= ncclSuccess) error stop ncclGetLastError(NCCL_COMM_NULL)
  end subroutine
end program
