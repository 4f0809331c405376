-- Identifiers that `forget` removed, as salted hashes, so that spans which are sent again lose them too.
CREATE TABLE forgotten (
    salt VARCHAR NOT NULL,  -- the same in every row
    digest VARCHAR PRIMARY KEY,
    until_us BIGINT NOT NULL  -- spans that start later keep theirs
);
