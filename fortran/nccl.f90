! Weft's collective library for Fortran. The names, arguments and results are those of nccl.h.
! Compile this file with your program, and link with -lweft. docs/fortran.md has an example.
!
! Buffers are passed as addresses, such as c_loc(array), so that the compiler makes no temporary
! copy of an array that a group or a stream will use later. Ranks and displacements count from 0.
module nccl
  use, intrinsic :: iso_c_binding, only: c_char, c_f_pointer, c_int, c_null_ptr, c_ptr, c_size_t
  implicit none
  private :: c_char, c_f_pointer, c_int, c_null_ptr, c_ptr, c_size_t, text_at

  integer(c_int), parameter :: NCCL_VERSION_CODE = 23207
  integer(c_int), parameter :: NCCL_UNIQUE_ID_BYTES = 128
  integer(c_int), parameter :: NCCL_SPLIT_NOCOLOR = -1
  integer(c_int), parameter :: NCCL_SHRINK_DEFAULT = 0, NCCL_SHRINK_ABORT = 1
  integer(c_int), parameter :: NCCL_REVOKE_DEFAULT = 0

  enum, bind(c) ! ncclResult_t
    enumerator :: ncclSuccess = 0, ncclUnhandledCudaError = 1, ncclSystemError = 2
    enumerator :: ncclInternalError = 3, ncclInvalidArgument = 4, ncclInvalidUsage = 5
    enumerator :: ncclRemoteError = 6, ncclInProgress = 7, ncclTimeout = 8
  end enum

  enum, bind(c) ! ncclDataType_t
    enumerator :: ncclInt8 = 0, ncclChar = 0, ncclUint8 = 1
    enumerator :: ncclInt32 = 2, ncclInt = 2, ncclUint32 = 3, ncclInt64 = 4, ncclUint64 = 5
    enumerator :: ncclFloat16 = 6, ncclHalf = 6, ncclFloat32 = 7, ncclFloat = 7
    enumerator :: ncclFloat64 = 8, ncclDouble = 8
    enumerator :: ncclBfloat16 = 9, ncclFloat8e4m3 = 10, ncclFloat8e5m2 = 11
  end enum

  enum, bind(c) ! ncclRedOp_t
    enumerator :: ncclSum = 0, ncclProd = 1, ncclMax = 2, ncclMin = 3, ncclAvg = 4
  end enum

  type, bind(c) :: ncclUniqueId
    character(kind=c_char) :: internal(NCCL_UNIQUE_ID_BYTES)
  end type

  type, bind(c) :: ncclComm
    type(c_ptr) :: handle
  end type

  type(ncclComm), parameter :: NCCL_COMM_NULL = ncclComm(c_null_ptr)

  interface
    integer(c_int) function ncclGetVersion(version) bind(c, name='ncclGetVersion')
      import
      integer(c_int), intent(out) :: version
    end function

    integer(c_int) function ncclGetUniqueId(id) bind(c, name='ncclGetUniqueId')
      import
      type(ncclUniqueId), intent(out) :: id
    end function

    integer(c_int) function ncclCommInitRank(comm, ranks, id, rank) bind(c, name='ncclCommInitRank')
      import
      type(ncclComm), intent(out) :: comm
      integer(c_int), value :: ranks, rank
      type(ncclUniqueId), value :: id
    end function

    integer(c_int) function ncclCommInitAll(comms, ranks, devices) bind(c, name='ncclCommInitAll')
      import
      type(ncclComm), intent(out) :: comms(*)
      integer(c_int), value :: ranks
      integer(c_int), intent(in) :: devices(*)
    end function

    integer(c_int) function ncclCommSplit(comm, color, key, child, config) &
        bind(c, name='ncclCommSplit')
      import
      type(ncclComm), value :: comm
      integer(c_int), value :: color, key
      type(ncclComm), intent(out) :: child
      type(c_ptr), value :: config
    end function

    integer(c_int) function ncclCommShrink(comm, excluded, count, child, config, flags) &
        bind(c, name='ncclCommShrink')
      import
      type(ncclComm), value :: comm
      integer(c_int), intent(in) :: excluded(*)
      integer(c_int), value :: count, flags
      type(ncclComm), intent(out) :: child
      type(c_ptr), value :: config
    end function

    integer(c_int) function ncclCommFinalize(comm) bind(c, name='ncclCommFinalize')
      import
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclCommDestroy(comm) bind(c, name='ncclCommDestroy')
      import
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclCommAbort(comm) bind(c, name='ncclCommAbort')
      import
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclCommRevoke(comm, flags) bind(c, name='ncclCommRevoke')
      import
      type(ncclComm), value :: comm
      integer(c_int), value :: flags
    end function

    integer(c_int) function ncclCommCount(comm, ranks) bind(c, name='ncclCommCount')
      import
      type(ncclComm), value :: comm
      integer(c_int), intent(out) :: ranks
    end function

    integer(c_int) function ncclCommCuDevice(comm, device) bind(c, name='ncclCommCuDevice')
      import
      type(ncclComm), value :: comm
      integer(c_int), intent(out) :: device
    end function

    integer(c_int) function ncclCommUserRank(comm, rank) bind(c, name='ncclCommUserRank')
      import
      type(ncclComm), value :: comm
      integer(c_int), intent(out) :: rank
    end function

    integer(c_int) function ncclCommGetAsyncError(comm, state) bind(c, name='ncclCommGetAsyncError')
      import
      type(ncclComm), value :: comm
      integer(c_int), intent(out) :: state
    end function

    integer(c_int) function ncclMemAlloc(memory, bytes) bind(c, name='ncclMemAlloc')
      import
      type(c_ptr), intent(out) :: memory
      integer(c_size_t), value :: bytes
    end function

    integer(c_int) function ncclMemFree(memory) bind(c, name='ncclMemFree')
      import
      type(c_ptr), value :: memory
    end function

    integer(c_int) function ncclCommRegister(comm, memory, bytes, handle) &
        bind(c, name='ncclCommRegister')
      import
      type(ncclComm), value :: comm
      type(c_ptr), value :: memory
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(out) :: handle
    end function

    integer(c_int) function ncclCommDeregister(comm, handle) bind(c, name='ncclCommDeregister')
      import
      type(ncclComm), value :: comm
      type(c_ptr), value :: handle
    end function

    integer(c_int) function ncclGroupStart() bind(c, name='ncclGroupStart')
      import
    end function

    integer(c_int) function ncclGroupEnd() bind(c, name='ncclGroupEnd')
      import
    end function

    integer(c_int) function ncclAllReduce(send, recv, count, type, op, comm, stream) &
        bind(c, name='ncclAllReduce')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, op
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclReduce(send, recv, count, type, op, root, comm, stream) &
        bind(c, name='ncclReduce')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, op, root
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclReduceScatter(send, recv, count, type, op, comm, stream) &
        bind(c, name='ncclReduceScatter')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, op
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclBroadcast(send, recv, count, type, root, comm, stream) &
        bind(c, name='ncclBroadcast')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, root
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclAllGather(send, recv, count, type, comm, stream) &
        bind(c, name='ncclAllGather')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclAlltoAll(send, recv, count, type, comm, stream) &
        bind(c, name='ncclAlltoAll')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclGather(send, recv, count, type, root, comm, stream) &
        bind(c, name='ncclGather')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, root
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclScatter(send, recv, count, type, root, comm, stream) &
        bind(c, name='ncclScatter')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, root
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclSend(send, count, type, peer, comm, stream) bind(c, name='ncclSend')
      import
      type(c_ptr), value :: send, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, peer
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclRecv(recv, count, type, peer, comm, stream) bind(c, name='ncclRecv')
      import
      type(c_ptr), value :: recv, stream
      integer(c_size_t), value :: count
      integer(c_int), value :: type, peer
      type(ncclComm), value :: comm
    end function

    integer(c_int) function ncclAllToAllv(send, send_counts, send_displacements, recv, &
        recv_counts, recv_displacements, type, comm, stream) bind(c, name='ncclAllToAllv')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), intent(in) :: send_counts(*), send_displacements(*)
      integer(c_size_t), intent(in) :: recv_counts(*), recv_displacements(*)
      integer(c_int), value :: type
      type(ncclComm), value :: comm
    end function

    integer(c_int) function weftAllGatherv(send, recv, counts, displacements, type, comm, stream) &
        bind(c, name='weftAllGatherv')
      import
      type(c_ptr), value :: send, recv, stream
      integer(c_size_t), intent(in) :: counts(*), displacements(*)
      integer(c_int), value :: type
      type(ncclComm), value :: comm
    end function
  end interface

contains

  function ncclGetErrorString(status) result(text)
    integer(c_int), intent(in) :: status
    character(:), allocatable :: text
    interface
      type(c_ptr) function in_c(result) bind(c, name='ncclGetErrorString')
        import
        integer(c_int), value :: result
      end function
    end interface

    text = text_at(in_c(status))
  end function

  ! With NCCL_COMM_NULL this gives the cause of the latest failure in the process.
  function ncclGetLastError(comm) result(text)
    type(ncclComm), intent(in) :: comm
    character(:), allocatable :: text
    interface
      type(c_ptr) function in_c(comm) bind(c, name='ncclGetLastError')
        import
        type(ncclComm), value :: comm
      end function
    end interface

    text = text_at(in_c(comm))
  end function

  function text_at(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    interface
      integer(c_size_t) function strlen(address) bind(c, name='strlen')
        import
        type(c_ptr), value :: address
      end function
    end interface

    call c_f_pointer(address, letters, [strlen(address)])
    allocate (character(size(letters)) :: text)
    text = transfer(letters, text)
  end function
end module
