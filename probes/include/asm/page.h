/* Stand-in: the loader passes the host's page size. */
#define PAGE_SIZE HOST_PAGE_SIZE
