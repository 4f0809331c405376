-- A provider's day has at most two rows: the bill as last read, and the bill as booked. See model/bill.py for the JSON.
CREATE TABLE bill_days (
    provider VARCHAR NOT NULL,
    day DATE NOT NULL,
    booked BOOLEAN NOT NULL,
    read_us BIGINT NOT NULL,
    source VARCHAR NOT NULL,
    coverage VARCHAR NOT NULL,
    figures VARCHAR NOT NULL
);
