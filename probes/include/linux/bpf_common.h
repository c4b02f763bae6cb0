/* Stand-in: bcc includes this header, and the probes need nothing from it. */
