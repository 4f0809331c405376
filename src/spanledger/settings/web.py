from spanledger.settings.section import Section


class WebSettings(Section):
    pass
