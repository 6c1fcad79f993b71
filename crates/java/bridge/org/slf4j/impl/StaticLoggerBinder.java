package org.slf4j.impl;

import mr.log.Log;
import org.slf4j.ILoggerFactory;

/** How SLF4J 1 finds the log. */
public final class StaticLoggerBinder {
    private static final StaticLoggerBinder SINGLETON = new StaticLoggerBinder();
    private final ILoggerFactory log = new Log();

    public static StaticLoggerBinder getSingleton() {
        return SINGLETON;
    }

    public ILoggerFactory getLoggerFactory() {
        return log;
    }

    public String getLoggerFactoryClassStr() {
        return Log.class.getName();
    }
}
